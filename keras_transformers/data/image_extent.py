"""Reads an image's size in TensorFlow ops, so that a SavedModel can refuse one before decoding."""

import numpy as np
import tensorflow as tf

from keras_transformers.data.raw_bytes import bytes_at, has, number_at, walk


def stated_sides(encoded: tf.Tensor) -> tf.Tensor:
    """A PNG's or a WebP's two sides, int64 (2,). Other files give zeros."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=30), tf.int64)

    def numbers(start: int, size: int, order: int = 1) -> tf.Tensor:
        places = 256 ** np.arange(size)[::order]
        return tf.linalg.matvec(tf.reshape(head[start : start + 2 * size], (2, size)), places)

    sides = {
        (1, b"PNG"): numbers(16, 4, order=-1),
        (8, b"WEBPVP8 "): numbers(26, 2) % 2**14,
        (8, b"WEBPVP8L"): numbers(21, 4)[0] // [1, 2**14] % 2**14 + 1,
        (8, b"WEBPVP8X"): numbers(24, 3) + 1,
    }
    return tf.add_n([x * tf.cast(has(encoded, *mark), tf.int64) for mark, x in sides.items()])


def first_frame(gif: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A GIF without its later frames, which the decoder would all unpack; and its two sides."""
    frame = _first_gif_frame(gif)
    end = _after_sub_blocks(gif, frame + 11 + _palette_bytes(gif, frame + 9))
    # A frame may be larger than the canvas.
    stated = bytes_at(gif, 6, 4) + bytes_at(gif, frame + 5, 4)
    sides = tf.cast(tf.io.decode_raw(stated, tf.uint16, fixed_length=8), tf.int64)
    return bytes_at(gif, 0, end) + b";", tf.maximum(sides[:2], sides[2:])


def _first_gif_frame(gif: tf.Tensor) -> tf.Tensor:
    def extension_size(at: tf.Tensor) -> tf.Tensor:
        return _after_sub_blocks(gif, at + 2) - at

    return walk(gif, 13 + _palette_bytes(gif, 10), lambda at: has(gif, at, b"!"), extension_size)


def _palette_bytes(gif: tf.Tensor, flags_at: tf.Tensor) -> tf.Tensor:
    flags = number_at(gif, flags_at, 1, True)
    return flags // 128 * tf.bitwise.left_shift(tf.constant(6, tf.int64), flags % 8)


def _after_sub_blocks(gif: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    def size(at: tf.Tensor) -> tf.Tensor:
        return number_at(gif, at, 1, True) + 1

    return walk(gif, start, lambda at: size(at) > 1, size) + 1
