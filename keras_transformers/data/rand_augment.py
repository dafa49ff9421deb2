"""RandAugment (Cubuk et al.), with stateless seeds so that a run can be repeated.

Keras's layer draws from a stateful generator, gives a whole batch the same operations and
computes all the operations to keep one.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from keras_transformers.data.preprocessing import to_uint8

MAX_MAGNITUDE = 30
FILL = 128


def autocontrast(image: tf.Tensor) -> tf.Tensor:
    low, high = tf.reduce_min(image, (0, 1)), tf.reduce_max(image, (0, 1))
    return tf.where(high > low, tf.math.divide_no_nan((image - low) * 255, high - low), image)


def equalize(image: tf.Tensor) -> tf.Tensor:
    def flatten_histogram(levels: tf.Tensor) -> tf.Tensor:
        counts = tf.math.bincount(tf.reshape(levels, [-1]), minlength=256)
        step = (tf.size(levels) - counts[tf.reduce_max(levels)]) // 255
        table = (tf.cumsum(counts, exclusive=True) + step // 2) // tf.maximum(step, 1)
        return tf.where(step > 0, tf.gather(tf.minimum(table, 255), levels), levels)

    channels = tf.unstack(tf.cast(image, tf.int32), 3, axis=-1)
    return tf.cast(tf.stack([flatten_histogram(c) for c in channels], axis=-1), tf.float32)


def posterize(image: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    step = 2.0 ** (8 - bits)
    return tf.floor(image / step) * step


def solarize(image: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    return tf.where(image < threshold, image, 255 - image)


def brightness(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return image * factor


def color(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return _away_from(tf.image.rgb_to_grayscale(image), image, factor)


def contrast(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return _away_from(tf.reduce_mean(tf.image.rgb_to_grayscale(image)), image, factor)


def sharpness(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    means = tf.nn.avg_pool2d(image[None], 3, 1, "SAME")[0]
    # The smoothing kernel weighs the centre 5 and each of its eight neighbours 1.
    return _away_from((9 * means + 4 * image) / 13, image, factor)


def _away_from(plain: tf.Tensor, image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return plain + (image - plain) * factor


def affine(
    image: tf.Tensor,
    a: tf.Tensor,
    b: tf.Tensor,
    c: tf.Tensor,
    d: tf.Tensor,
    shift: tuple[tf.Tensor, tf.Tensor] = (0.0, 0.0),
) -> tf.Tensor:
    """Output (x, y) reads input (a x + b y, c x + d y) + shift, measured from the centre."""
    y, x = tf.unstack((tf.cast(tf.shape(image)[:2], tf.float32) - 1) / 2, 2)
    transform = [a, b, x - a * x - b * y + shift[0], c, d, y - c * x - d * y + shift[1], 0.0, 0.0]
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=[transform],
        output_shape=tf.shape(image)[:2],
        fill_value=FILL,
        interpolation="NEAREST",
    )[0]


def rotate(image: tf.Tensor, degrees: tf.Tensor) -> tf.Tensor:
    sin, cos = tf.sin(degrees * math.pi / 180), tf.cos(degrees * math.pi / 180)
    return affine(image, cos, -sin, sin, cos)


def _operations(image: tf.Tensor, level: tf.Tensor) -> list[Callable[[], tf.Tensor]]:
    """The paper's fourteen, at a `level` from -1 to 1."""
    height, width = tf.unstack(tf.cast(tf.shape(image)[:2], tf.float32), 2)
    factor = 1 + 0.9 * level
    return [
        lambda: image,
        lambda: autocontrast(image),
        lambda: equalize(image),
        lambda: posterize(image, 8 - tf.round(4 * tf.abs(level))),
        lambda: solarize(image, 256 * (1 - tf.abs(level))),
        lambda: brightness(image, factor),
        lambda: color(image, factor),
        lambda: contrast(image, factor),
        lambda: sharpness(image, factor),
        lambda: rotate(image, 30 * level),
        lambda: affine(image, 1.0, 0.3 * level, 0.0, 1.0),
        lambda: affine(image, 1.0, 0.0, 0.3 * level, 1.0),
        lambda: affine(image, 1.0, 0.0, 0.0, 1.0, (0.45 * level * width, 0.0)),
        lambda: affine(image, 1.0, 0.0, 0.0, 1.0, (0.0, 0.45 * level * height)),
    ]


def rand_augment(pixels: tf.Tensor, count: int, magnitude: float, seed: tf.Tensor) -> tf.Tensor:
    """Applies `count` random operations to uint8 (height, width, 3), at a magnitude of 0 to 30."""
    shape = pixels.shape
    for draws in tf.unstack(tf.random.stateless_uniform((count, 2), seed)):
        choice, side = tf.unstack(draws)
        level = tf.where(side < 0.5, -1.0, 1.0) * (magnitude / MAX_MAGNITUDE)
        operations = _operations(tf.cast(pixels, tf.float32), level)
        pixels = to_uint8(tf.switch_case(tf.cast(choice * len(operations), tf.int32), operations))
        pixels = tf.ensure_shape(pixels, shape)
    return pixels
