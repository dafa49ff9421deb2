"""The `merge_tokens` option of the tasks whose model may hold a ViT."""

from typing import Annotated, Any

import keras
import pydantic

from keras_transformers.errors import UserError
from keras_transformers.layers.base import all_layers
from keras_transformers.models import ViT

MergedShare = Annotated[float, pydantic.Field(ge=0, le=0.85)]


def check_merges(model: keras.Model | None, share: Any) -> None:
    if share and model is not None and not any(isinstance(x, ViT) for x in all_layers(model)):
        raise UserError("--merge-tokens applies to a model that has a ViT in it.")


def check_runs_on(device: str | None, share: float) -> None:
    if share and device in ("gpu", "npu"):
        raise UserError(f"Merging sorts tokens, which is for a CPU, and not --for {device}.")
