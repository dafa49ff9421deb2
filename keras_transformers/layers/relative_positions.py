"""T5's positions: a learned bias on the attention logits, by the distance between two tokens."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, register


@register
class RelativePositionBias(Configured):
    """Key positions minus query positions, (queries, keys) -> (1, heads, queries, keys).

    The result is an `attention_bias`. Near distances have a bucket each; far ones share buckets
    that widen logarithmically.

    Args:
        num_heads: Attention heads.
        num_buckets: Learned values for each head.
        max_distance: From here on, all distances share the last bucket.
        bidirectional: Give half of the buckets to later keys. A decoder has no use for them.
    """

    def __init__(
        self,
        num_heads: int,
        num_buckets: int = 32,
        max_distance: int = 128,
        bidirectional: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.num_buckets = num_buckets
        self.max_distance = max_distance
        self.bidirectional = bidirectional

    def build(self, input_shape: Shape | None = None) -> None:
        initializer = keras.initializers.RandomNormal(stddev=0.02)
        self.table = self.add_weight((self.num_buckets, self.num_heads), initializer, name="table")

    def _buckets(self) -> np.ndarray:
        """The bucket of each offset from -max_distance to max_distance."""
        offsets = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.num_buckets // 2 if self.bidirectional else self.num_buckets
        distances = np.abs(offsets) if self.bidirectional else np.maximum(-offsets, 0)
        exact = count // 2
        share = np.log2(np.maximum(distances, exact) / exact) / math.log2(self.max_distance / exact)
        far = np.minimum(exact + (share * (count - exact)).astype(int), count - 1)
        buckets = np.where(distances < exact, distances, far)
        return (buckets + count * (self.bidirectional & (offsets > 0))).astype("int32")

    def call(self, offsets: Tensor) -> Tensor:
        places = ops.clip(offsets, -self.max_distance, self.max_distance) + self.max_distance
        bias = ops.take(self.table, ops.take(self._buckets(), ops.reshape(places, (-1,))), axis=0)
        return ops.reshape(ops.transpose(bias), (1, self.num_heads, *ops.shape(offsets)))
