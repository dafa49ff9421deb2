"""Recognises which of the formats for boxes a folder is in."""

from pathlib import Path

from keras_transformers.data import boxed_images, coco, packing, voc, yolo
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.problems import Problems
from keras_transformers.errors import UserError


def open_data(data: Path) -> DataSet:
    if packed := packing.find_splits(data, "detection", boxed_images.unpack):
        return DataSet(data, packed, Problems(data))
    hints = ""
    for reader in (coco, voc, yolo):
        if splits := reader.find_splits(data, problems := Problems(data)):
            return DataSet(data, splits, problems)
        hints += problems.listing()
    raise UserError(
        f"{data} has no boxes that can be read. The formats are COCO JSON, Pascal VOC XML with a "
        f"file for each image, and YOLO text under labels/ or beside the images.{hints}"
    )
