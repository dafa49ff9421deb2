"""Intersection over union, and pixel accuracy, over all the labelled pixels of a data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformers.data.masked_images import unpacked
from keras_transformers.losses.pixel_loss import IGNORED
from keras_transformers.tasks.task import Arrays


def served_mask(png: bytes) -> np.ndarray:
    """One of `mask_bytes` -> class ids, uint8 (height, width)."""
    return tf.io.decode_png(png)[..., 0].numpy()


class MeanIoU:
    """A class that is ignored, or neither labelled nor predicted anywhere, is not averaged."""

    def __init__(self, labels: Sequence[str], class_ids: Sequence[int], ignore: int | None) -> None:
        self._labels, self._class_ids = list(labels), list(class_ids)
        self._is_ignored = np.equal(class_ids, -1 if ignore is None else ignore)
        # By true index, and by predicted id.
        self._counts = np.zeros((IGNORED + 1, 256), "int64")

    def update(self, targets: Any, served: Arrays) -> None:
        """`targets` are masks of class indices, packed or not, or hold them as `originals`."""
        masks = targets["originals"] if isinstance(targets, dict) else targets
        for mask, png in zip(masks, served["mask_bytes"], strict=True):
            true = unpacked(mask).numpy() if isinstance(mask, bytes) else mask
            pairs = true.ravel().astype("int32") * 256 + served_mask(png).ravel()
            self._counts += np.bincount(pairs, minlength=self._counts.size).reshape(-1, 256)

    def result(self) -> dict[str, Any]:
        confusion = self._counts[: len(self._labels), self._class_ids]
        right = confusion.diagonal()
        unions = confusion.sum(axis=0) + confusion.sum(axis=1) - right
        scored = np.flatnonzero(np.where(self._is_ignored, confusion.sum(axis=1), unions))
        ious = right[scored] / unions[scored]
        return {
            "miou": float(ious.sum() / max(len(ious), 1)),
            "pixel_accuracy": float(right.sum() / max(confusion.sum(), 1)),
            "iou_by_class": {
                self._labels[x]: float(iou) for x, iou in zip(scored, ious, strict=True)
            },
        }
