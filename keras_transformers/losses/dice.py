"""A soft Dice loss, to which a pole matters as much as the sky does."""

from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Tensor, register
from keras_transformers.losses.pixel_loss import IGNORED


@register
class DiceLoss(keras.losses.Loss):
    """1 - Dice, averaged over each class of each image's mask. Takes `PixelCrossEntropy`'s inputs.

    It says nothing of a class that an image lacks, so it goes beside a cross-entropy.

    Example:
        >>> masks, logits = keras.ops.array([[[3, 255]]]), keras.ops.zeros((1, 1, 2, 4))
        >>> round(float(DiceLoss()(masks, logits)), 3)
        0.6
    """

    def __init__(self, ignore: int = IGNORED, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore = ignore

    def by_class(self, masks: Tensor, logits: Tensor) -> Tensor:
        """(batch, classes), with zeros for the classes that an image lacks."""
        batch, classes = ops.shape(logits)[0], logits.shape[-1]
        labels = ops.reshape(ops.cast(masks, "int32"), (batch, -1))
        rows = ops.reshape(ops.cast(logits, "float32"), (-1, classes))
        shares = keras.activations.softmax(rows)
        right = ops.take_along_axis(shares, ops.reshape(labels, (-1, 1)) % classes, axis=1)
        is_labelled = ops.cast(ops.not_equal(labels, self.ignore), "float32")
        predicted = ops.matmul(is_labelled[:, None], ops.reshape(shares, (batch, -1, classes)))
        areas, overlaps = self.areas(masks, classes), self._sums(right, labels, classes)
        dice = 2 * overlaps / ops.maximum(areas + predicted[:, 0], 1.0)
        return ops.where(areas > 0, 1 - dice, 0.0)

    def areas(self, masks: Tensor, classes: int) -> Tensor:
        """Each class's pixels in each image, (batch, classes)."""
        return self._sums(ops.ones_like(masks, "float32"), ops.cast(masks, "int32"), classes)

    def _sums(self, values: Tensor, labels: Tensor, classes: int) -> Tensor:
        batch = ops.shape(labels)[0]
        starts = ops.reshape(ops.arange(batch, dtype="int32"), (-1, *[1] * (len(labels.shape) - 1)))
        # A negative segment is dropped.
        segments = ops.where(ops.equal(labels, self.ignore), -1, labels + starts * classes)
        sums = ops.segment_sum(ops.ravel(values), ops.ravel(segments), batch * classes)
        return ops.reshape(sums, (batch, classes))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        losses = self.by_class(y_true, y_pred)
        if self.reduction not in ("sum_over_batch_size", "mean"):
            return losses
        # Keras then divides by all pairs of an image and a class.
        share = ops.mean(ops.minimum(self.areas(y_true, y_pred.shape[-1]), 1.0))
        return losses / ops.maximum(share, 1e-12)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "ignore": self.ignore}
