"""Reading bytes and numbers at any offset of a string tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

# A PNG of 800 MB has as many. A file of nothing but tiny chunks could hold a server for minutes.
MOST_CHUNKS = 100_000


def has(data: tf.Tensor, start: tf.Tensor, expected: bytes) -> tf.Tensor:
    return tf.equal(bytes_at(data, start, len(expected)), expected)


def bytes_at(data: tf.Tensor, start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Offsets come from the file and may point anywhere, so past the end there is just nothing."""
    length = tf.cast(tf.strings.length(data), tf.int64)
    return tf.strings.substr(data, tf.minimum(length, _int64(start)), _int64(count))


def _int64(number: Any) -> tf.Tensor:
    # Every op counts: each pipeline and each SavedModel optimises this graph before it runs.
    return tf.cast(number, tf.int64) if tf.is_tensor(number) else tf.constant(number, tf.int64)


def number_at(data: tf.Tensor, start: tf.Tensor, size: int, little_endian: Any) -> tf.Tensor:
    digits = tf.io.decode_raw(bytes_at(data, start, size), tf.uint8, fixed_length=size)
    # Reversed in NumPy: a reversing slice in the graph breaks TensorFlow's shape inference, and
    # with it the fusion of every op in the network that follows.
    places = 256 ** np.arange(size, dtype=np.int64)
    choose = tf.where if tf.is_tensor(little_endian) else np.where
    return tf.reduce_sum(tf.cast(digits, tf.int64) * choose(little_endian, places, places[::-1]))


def walk(
    data: tf.Tensor,
    start: tf.Tensor,
    passes: Callable[[tf.Tensor], tf.Tensor],
    size_at: Callable[[tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """The offset of the first chunk that `passes` stops at, or else one past the end of `data`."""
    length = tf.cast(tf.strings.length(data), tf.int64)
    ends = tf.while_loop(
        lambda at: (at < length) & passes(at),
        lambda at: [at + size_at(at)],
        [_int64(start)],
        maximum_iterations=MOST_CHUNKS,
    )
    return tf.nest.flatten(ends)[0]
