"""Losses. They use `keras.ops` only and work with plain `compile` and `fit`."""

from keras_transformers.losses.assignment import linear_assignment
from keras_transformers.losses.boxes import generalized_iou
from keras_transformers.losses.cross_entropy import SmoothedCrossEntropy
from keras_transformers.losses.dice import DiceLoss
from keras_transformers.losses.matcher import HungarianMatcher
from keras_transformers.losses.matching_loss import MatchingLoss
from keras_transformers.losses.pixel_loss import PixelCrossEntropy
from keras_transformers.losses.token_loss import TokenCrossEntropy

__all__ = [
    "DiceLoss",
    "HungarianMatcher",
    "MatchingLoss",
    "PixelCrossEntropy",
    "SmoothedCrossEntropy",
    "TokenCrossEntropy",
    "generalized_iou",
    "linear_assignment",
]
