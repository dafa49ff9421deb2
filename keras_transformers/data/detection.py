"""Images with boxes to padded batches that are grouped by their proportions into few shapes."""

from collections.abc import Sequence

import tensorflow as tf

from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.data.boxed_images import BoxedImages
from keras_transformers.data.decoding import decode_or_name
from keras_transformers.data.preprocessing import ImageScaling
from keras_transformers.data.seeds import with_seeds

Targets = dict[str, tf.Tensor]


def evaluation_batches(
    examples: BoxedImages, scaling: ImageScaling, batch_size: int
) -> tf.data.Dataset:
    """((images, mask), targets), resized as they are when served."""

    def load(name: tf.Tensor, encoded: tf.Tensor, targets: Targets) -> tuple[tf.Tensor, Targets]:
        return scaling.fit(decode_or_name(encoded, name)), targets

    loaded = examples.stream().map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return _batched(loaded, scaling, scaling.canvases(), batch_size)


def training_batches(
    examples: BoxedImages,
    scaling: ImageScaling,
    augmentation: BoxAugmentation,
    batch_size: int,
    seed: int,
    repeat: bool,
) -> tf.data.Dataset:
    """((images, mask), objects), shuffled and augmented anew each pass."""

    def load(example: tuple, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        name, encoded, targets = example
        return augmentation.apply(decode_or_name(encoded, name), targets["objects"], scaling, seed)

    stream = examples.stream(seed).repeat() if repeat else examples.stream(seed)
    loaded = with_seeds(stream, 2 * seed).map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return _batched(loaded, scaling, scaling.canvases(augmentation.scales), batch_size)


def _batched(
    loaded: tf.data.Dataset,
    scaling: ImageScaling,
    canvases: Sequence[tuple[int, int]],
    batch_size: int,
) -> tf.data.Dataset:
    """Each image is padded to the first of `canvases` that holds it, and batched with its like."""

    def pad(pixels: tf.Tensor, targets: Targets) -> tuple[tf.Tensor, tuple]:
        holds = tf.reduce_all(tf.shape(pixels)[:2] <= canvases, axis=1)
        key = tf.argmax(holds)
        return key, (padded(scaling.normalize(pixels), tf.gather(canvases, key)), targets)

    groups = loaded.map(pad, num_parallel_calls=tf.data.AUTOTUNE).group_by_window(
        lambda key, _: key, lambda _, window: window.batch(batch_size), window_size=batch_size
    )
    return groups.map(lambda _, batch: batch).prefetch(2)


def padded(image: tf.Tensor, canvas: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(height, width, 3) at the top left of zeros, (*canvas, 3), and the mask that says where."""
    sides = tf.shape(image)[:2]
    below, beside = tf.unstack(canvas - sides, 2)
    margins = [[0, below], [0, beside]]
    return tf.pad(image, [*margins, [0, 0]]), tf.pad(tf.ones(sides, tf.bool), margins)
