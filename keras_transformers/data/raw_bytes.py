"""Reading bytes and numbers at any offset of a string tensor."""

import numpy as np
import tensorflow as tf


def has(data: tf.Tensor, start: tf.Tensor, expected: bytes) -> tf.Tensor:
    return tf.equal(bytes_at(data, start, len(expected)), expected)


def bytes_at(data: tf.Tensor, start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Offsets come from the file and may point anywhere, so past the end there is just nothing."""
    length = tf.strings.length(data)
    start, count = (
        tf.cast(tf.clip_by_value(tf.cast(n, tf.int64), 0, tf.cast(length, tf.int64)), tf.int32)
        for n in (start, count)
    )
    return tf.strings.substr(data, start, count)


def number_at(data: tf.Tensor, start: tf.Tensor, size: int, little_endian: tf.Tensor) -> tf.Tensor:
    padded = bytes_at(data, start, size) + b"\0" * size
    digits = tf.cast(tf.io.decode_raw(padded, tf.uint8)[:size], tf.int64)
    # Reversed in NumPy: a reversing slice in the graph breaks TensorFlow's shape inference, and
    # with it the fusion of every op in the network that follows.
    places = 256 ** np.arange(size, dtype=np.int64)
    return tf.reduce_sum(digits * tf.where(little_endian, places, places[::-1]))
