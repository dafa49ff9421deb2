"""Cross-entropy with label smoothing, for class indices and for mixed labels alike."""

import math
from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Tensor, check_rate, register


@register
class SmoothedCrossEntropy(keras.losses.Loss):
    """Cross-entropy of logits (..., classes) against indices (...) or shares (..., classes).

    Args:
        label_smoothing: The share of each target that is spread evenly over all classes.

    Example:
        >>> loss = SmoothedCrossEntropy(label_smoothing=0.1)
        >>> round(float(loss(keras.ops.array([1]), keras.ops.zeros((1, 4)))), 3)
        1.386
    """

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_rate("label_smoothing", label_smoothing)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        log_probabilities = ops.log_softmax(ops.cast(y_pred, "float32"))
        classes = y_pred.shape[-1]
        if len(y_true.shape) < len(y_pred.shape) or y_true.shape[-1] != classes:
            indices = ops.reshape(ops.cast(y_true, "int32"), ops.shape(y_pred)[:-1])
            # An index that is no class would otherwise add nothing to the loss, unnoticed.
            is_class = ops.expand_dims(ops.logical_and(indices >= 0, indices < classes), -1)
            y_true = ops.where(is_class, ops.one_hot(indices, classes), math.nan)
        shares = ops.cast(y_true, "float32") * (1 - self.label_smoothing)
        return -ops.sum((shares + self.label_smoothing / classes) * log_probabilities, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}
