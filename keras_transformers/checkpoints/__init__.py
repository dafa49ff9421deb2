"""Imports Hugging Face checkpoints, from the hub or from a folder, as tasks."""

from collections.abc import Callable
from pathlib import Path

from keras_transformers.blank_weights import weights_left_blank
from keras_transformers.checkpoints import detr, marian, resnet, t5, vit
from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.checkpoints.hub import download
from keras_transformers.errors import UserError, listing
from keras_transformers.tasks import Task

__all__ = ["download", "import_checkpoint", "is_checkpoint"]

IMPORTERS: dict[str, Callable[[Checkpoint], Task]] = {
    "vit": vit.import_vit,
    "dinov2": vit.import_dinov2,
    "resnet": resnet.import_transformers,
    "timm_wrapper": resnet.import_timm,
    "detr": detr.import_detr,
    "deformable_detr": detr.import_deformable_detr,
    "marian": marian.import_marian,
    "t5": t5.import_t5,
}


def is_checkpoint(folder: Path) -> bool:
    return (folder / "config.json").is_file()


def import_checkpoint(folder: Path, name: str) -> Task:
    """`name` is what the user called the checkpoint, for messages."""
    checkpoint = Checkpoint(folder, name)
    # timm's own files name an architecture and no type.
    unstated = "timm_wrapper" if "architecture" in checkpoint.config else None
    model_type = str(checkpoint.config.get("model_type", unstated))
    if model_type not in IMPORTERS:
        raise UserError(
            f"{name} has model_type {model_type!r}; supported are {listing([*IMPORTERS])}."
        )
    with weights_left_blank():
        task = IMPORTERS[model_type](checkpoint)
    checkpoint.report_unused()
    return task
