"""Fetches a checkpoint from the Hugging Face hub into the usual cache."""

import contextlib
from pathlib import Path

from keras_transformers.errors import UserError

# Never pickles and never code.
WANTED_FILES = [
    "config.json",
    "preprocessor_config.json",
    "model*.safetensors",
    "tokenizer_config.json",
    "spiece.model",
    "source.spm",
    "target.spm",
    "vocab.json",
]


def download(hub_id: str) -> Path:
    # Imported here because local models do not need it.
    from huggingface_hub import snapshot_download, try_to_load_from_cache, utils

    try:
        with contextlib.ExitStack() as stack:
            is_cached = isinstance(try_to_load_from_cache(hub_id, "model.safetensors"), str)
            if is_cached and not utils.are_progress_bars_disabled():
                utils.disable_progress_bars()
                stack.callback(utils.enable_progress_bars)
            return Path(snapshot_download(hub_id, allow_patterns=WANTED_FILES))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{hub_id} is not a path here, and could not be fetched from the Hugging Face hub: "
            f"{cause}"
        ) from error
