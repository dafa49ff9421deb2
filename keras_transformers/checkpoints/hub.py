"""Fetches a checkpoint from the Hugging Face hub into the usual cache."""

from pathlib import Path

from keras_transformers.errors import UserError

# Never pickles and never code.
WANTED_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]


def download(hub_id: str) -> Path:
    # Imported here because it is slow to import, and local models do not need it.
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=WANTED_FILES))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"{hub_id} is not a path here, and could not be fetched from the Hugging Face hub: {cause}"
        ) from error
