"""Recognises which of the formats for boxes a folder is in."""

from collections.abc import Callable
from pathlib import Path

from keras_transformers.data import coco, voc, yolo
from keras_transformers.data.boxed_images import BoxedImages
from keras_transformers.data.splits import TRAIN, choose_split, role_of
from keras_transformers.errors import UserError, listing
from keras_transformers.quiet import log


def find_splits(data: Path) -> dict[str, Callable[[], BoxedImages]]:
    """Each split's name, and a function that reads it."""
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    for reader in (coco, voc, yolo):
        if splits := reader.find_splits(data):
            return splits
    raise UserError(
        f"{data} has no boxes that can be read. The formats are COCO JSON, Pascal VOC XML with a "
        "file for each image, and YOLO text under labels/ or beside the images."
    )


def read_split(data: Path, split: str | None) -> BoxedImages:
    splits = find_splits(data)
    chosen = choose_split(split, splits, data)
    purposes = {name: role_of(name) or TRAIN for name in splits}
    if others := [name for name in splits if name != chosen and purposes[name] == purposes[chosen]]:
        names = listing([name or "what is in no split" for name in others])
        log.warning("%s: reading %s, and leaving out %s.", data, chosen, names)
    return splits[chosen]()
