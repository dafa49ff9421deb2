"""From a model of windows to a mask of the image's own size, in bounded memory."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformers.data.windows import Windows, padded_to
from keras_transformers.layers.upsampling import interpolate

type Network = Callable[[tf.Tensor], tf.Tensor]
"""Images (batch, height, width, 3) -> logits (batch, height, width, classes)."""

# How many scores are held at once at an image's own size: 16 MB.
STRIP_VALUES = 2**22


def image_logits(network: Network, images: tf.Tensor, windows: Windows) -> tf.Tensor:
    """Scaled images of any size -> each pixel's mean logits over the windows that cover it."""
    if windows.whole:
        return network(images)

    def along_row(band: tf.Tensor) -> tf.Tensor:
        return _slide(network, band, windows, axis=1)

    _, height, width, _ = tf.unstack(tf.shape(images))
    return _slide(along_row, padded_to(images, windows.size), windows, axis=0)[:, :height, :width]


def _slide(network: Network, images: tf.Tensor, windows: Windows, axis: int) -> tf.Tensor:
    size, length = windows.size[axis], tf.shape(images)[1 + axis]
    starts = windows.starts(length, axis)
    offsets = tf.range(length)[:, None] - starts
    shares = 1 / tf.reduce_sum(tf.cast((offsets >= 0) & (offsets < size), tf.float32), axis=1)
    is_axis = tf.one_hot(1 + axis, 4, dtype=tf.int32)
    shape = [size if at == 1 + axis else -1 for at in range(4)]

    def add_window(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start = starts[index]
        logits = network(tf.slice(images, is_axis * start, shape))
        logits *= tf.reshape(shares[start : start + size], [abs(side) for side in shape])
        margins = is_axis[:, None] * tf.stack([start, length - size - start])
        return index + 1, total + tf.pad(logits, margins)

    return _summed(add_window, tf.size(starts))


def _summed(add: Callable, count: tf.Tensor) -> tf.Tensor:
    """One term at a time, or all of them would be in memory together."""
    return tf.while_loop(
        lambda index, _: index < count,
        add,
        (tf.constant(0), tf.zeros((1, 1, 1, 1))),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None] * 4)),
        parallel_iterations=1,
    )[1]


def class_scores(network: Network, pixels: tf.Tensor, windows: Windows) -> tf.Tensor:
    """uint8 (height, width, 3) -> (1, rows, columns, classes), highest for each pixel's class.

    One view gives its logits. Several give the sum of their probabilities: at the image's size,
    or at the largest view's if that is smaller.
    """
    views = [(scale, flips) for scale in windows.scales for flips in range(1 + windows.flip)]
    if len(views) == 1:
        return image_logits(network, windows.view(pixels, windows.scales[0])[None], windows)
    sides = tf.shape(pixels)[:2]
    size = tf.minimum(sides, windows.scaled_size(sides, max(windows.scales)))

    def add_view(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scale, flips = (tf.gather(column, index) for column in zip(*views, strict=True))
        axes = tf.fill([flips], 2)
        images = tf.reverse(windows.view(pixels, scale)[None], axes)
        logits = tf.reverse(image_logits(network, images, windows), axes)
        return index + 1, total + tf.nn.softmax(tf.image.resize(logits, size))

    return _summed(add_view, len(views))


def best_classes(scores: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """(1, rows, columns, classes), resized to `size` -> the index of the highest, (*size,).

    It goes strip by strip: 150 scores for each of 12 million pixels would take 7 GB.
    """
    height, width = size[0], size[1]
    _, rows, columns, classes = tf.unstack(tf.shape(scores))
    step = tf.clip_by_value(STRIP_VALUES // (tf.maximum(width, columns) * classes), 1, height)

    def strip(top: tf.Tensor) -> tf.Tensor:
        centres = tf.cast(top + tf.range(step), tf.float32) + 0.5
        lines = interpolate(scores, centres * tf.cast(rows / height, tf.float32) - 0.5, axis=1)
        return best(tf.image.resize(lines, (step, width)))

    def best(scores: tf.Tensor) -> tf.Tensor:
        return tf.argmax(scores[0], axis=-1, output_type=tf.int32)

    def in_strips() -> tf.Tensor:
        tops = tf.range(0, height, step)
        strips = tf.map_fn(strip, tops, parallel_iterations=1 if tf.executing_eagerly() else 4)
        return tf.reshape(strips, (-1, width))[:height]

    return tf.cond((rows == height) & (columns == width), lambda: best(scores), in_strips)
