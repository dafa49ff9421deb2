"""The loss of a translation model: section 5.4 of "Attention Is All You Need"."""

from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Tensor, check_rate, register


@register
class TokenCrossEntropy(keras.losses.Loss):
    """Logits (batch, length, vocabulary) against ids (batch, length), averaged over the tokens.

    Args:
        label_smoothing: The share of each target that is spread over the wrong tokens, as in the
            paper's code. `SmoothedCrossEntropy` spreads it over all classes.
        pad_id: Targets with this id count neither in the sum nor in the number of tokens.

    Example:
        >>> loss = TokenCrossEntropy(label_smoothing=0.1)
        >>> round(float(loss(keras.ops.array([[3, 1, 0]]), keras.ops.zeros((1, 3, 4)))), 3)
        1.386
    """

    def __init__(self, label_smoothing: float = 0.0, pad_id: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_rate("label_smoothing", label_smoothing)
        self.label_smoothing = label_smoothing
        self.pad_id = pad_id

    def by_token(self, ids: Tensor, logits: Tensor) -> Tensor:
        """Each token's loss, (batch, length), which is zero for padding."""
        ids, logits = ops.cast(ids, "int32"), ops.cast(logits, "float32")
        size = logits.shape[-1]
        wrong = self.label_smoothing / (size - 1)
        shares = ops.one_hot(ids, size) * (1 - self.label_smoothing - wrong) + wrong
        losses = ops.categorical_crossentropy(shares, logits, from_logits=True)
        return ops.where(ops.equal(ids, self.pad_id), 0.0, losses)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        losses = self.by_token(y_true, y_pred)
        if self.reduction not in ("sum_over_batch_size", "mean"):
            return losses
        # Keras then divides by all positions, padding included.
        share = ops.mean(ops.cast(ops.not_equal(y_true, self.pad_id), "float32"))
        return ops.divide_no_nan(losses, share)

    def get_config(self) -> dict[str, Any]:
        own = {"label_smoothing": self.label_smoothing, "pad_id": self.pad_id}
        return {**super().get_config(), **own}
