"""The loss of a segmentation model."""

import math
from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Tensor, check_choice, register

IGNORED = 255
# What each of SETR's auxiliary heads counts beside its main one.
AUXILIARY_WEIGHT = 0.4


@register
class PixelCrossEntropy(keras.losses.Loss):
    """Logits (batch, height, width, classes) against class indices (batch, height, width).

    Args:
        ignore: Pixels with this index add nothing. A batch of nothing else has a loss of 0.
        average_over: The "labelled" pixels; or "all", ignored ones included, as SETR's code does.

    Example:
        >>> masks, logits = keras.ops.array([[[3, 255]]]), keras.ops.zeros((1, 1, 2, 4))
        >>> round(float(PixelCrossEntropy()(masks, logits)), 3)
        1.386
    """

    def __init__(self, ignore: int = IGNORED, average_over: str = "labelled", **kwargs: Any):
        super().__init__(**kwargs)
        check_choice("average_over", average_over, ("labelled", "all"))
        self.ignore = ignore
        self.average_over = average_over

    def by_pixel(self, masks: Tensor, logits: Tensor) -> Tensor:
        """Each pixel's loss, (batch, height, width), which is zero where it is ignored."""
        logits, classes = ops.cast(logits, "float32"), logits.shape[-1]
        masks = ops.reshape(ops.cast(masks, "int32"), ops.shape(logits)[:-1])
        indices = ops.clip(masks, 0, classes - 1)
        losses = ops.sparse_categorical_crossentropy(indices, logits, from_logits=True)
        # An index that is no class would otherwise be learnt as the nearest one, unnoticed.
        losses = ops.where(ops.equal(indices, masks), losses, math.nan)
        return ops.where(ops.equal(masks, self.ignore), 0.0, losses)

    def counted(self, masks: Tensor) -> Tensor:
        """1 for each pixel that the loss is averaged over, and 0 for the others."""
        is_labelled = ops.cast(ops.not_equal(ops.cast(masks, "int32"), self.ignore), "float32")
        return ops.ones_like(is_labelled) if self.average_over == "all" else is_labelled

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        losses = self.by_pixel(y_true, y_pred)
        if self.reduction not in ("sum_over_batch_size", "mean"):
            return losses
        # Keras then divides by all pixels.
        return losses / ops.maximum(ops.mean(self.counted(y_true)), 1e-12)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "ignore": self.ignore, "average_over": self.average_over}
