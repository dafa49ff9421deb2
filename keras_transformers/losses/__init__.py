"""Losses. They use `keras.ops` only and work with plain `compile` and `fit`."""

from keras_transformers.losses.cross_entropy import SmoothedCrossEntropy
from keras_transformers.losses.token_loss import TokenCrossEntropy

__all__ = ["SmoothedCrossEntropy", "TokenCrossEntropy"]
