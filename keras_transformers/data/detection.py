"""Images with boxes to padded batches that are grouped by their proportions into few shapes."""

import numpy as np
import tensorflow as tf

from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.data.boxed_images import BoxedImages
from keras_transformers.data.decoding import decode_or_name
from keras_transformers.data.plans import PlannedBatches, by_example
from keras_transformers.data.preprocessing import ImageScaling

type Targets = dict[str, tf.Tensor]


def evaluation_batches(
    examples: BoxedImages, scaling: ImageScaling, batch_size: int
) -> tf.data.Dataset:
    """((images, mask), targets), resized as they are when served."""
    canvases = scaling.canvases()

    def load(name: tf.Tensor, encoded: tf.Tensor, targets: Targets) -> tuple[tf.Tensor, tuple]:
        pixels = scaling.fit(decode_or_name(encoded, name))
        key = _first_that_holds(canvases, tf.shape(pixels)[:2])
        return key, (padded(scaling.normalize(pixels), tf.gather(canvases, key)), targets)

    groups = (
        examples.stream()
        .map(load, tf.data.AUTOTUNE)
        .group_by_window(
            lambda key, _: key, lambda _, window: window.batch(batch_size), window_size=batch_size
        )
    )
    return groups.map(lambda _, batch: batch).prefetch(2)


def training_batches(
    examples: BoxedImages,
    scaling: ImageScaling,
    augmentation: BoxAugmentation,
    batch_size: int,
    seed: int,
) -> PlannedBatches:
    """((images, mask), objects), shuffled and augmented anew each pass."""
    canvases, read = scaling.canvases(augmentation.scales), examples.reader()
    sizes = np.array([image.size for image in examples.images])

    def draw(random: np.random.Generator) -> np.ndarray:
        rows = examples.shuffled(random)
        views = augmentation.draw(sizes[rows], scaling, random)
        return np.c_[_first_that_holds(canvases, views[:, :2]).numpy(), rows, views]

    def load(row: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], tf.Tensor]:
        name, encoded, targets = read(row[1])
        pixels = decode_or_name(encoded, name)
        pixels, objects = augmentation.apply(pixels, targets["objects"], scaling, row[2:])
        return padded(scaling.normalize(pixels), tf.gather(canvases, row[0])), objects

    batch_sizes = [batch_size] * len(canvases)
    return PlannedBatches(draw, batch_sizes, by_example(load), seed, len(examples) / batch_size)


def _first_that_holds(canvases: list[tuple[int, int]], size: tf.Tensor) -> tf.Tensor:
    """(..., 2) -> (...). An image is padded to that canvas, and batched with its like."""
    return tf.argmax(tf.reduce_all(tf.expand_dims(size, -2) <= canvases, axis=-1), axis=-1)


def padded(image: tf.Tensor, canvas: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(height, width, 3) at the top left of zeros, (*canvas, 3), and the mask that says where."""
    sides = tf.shape(image)[:2]
    below, beside = tf.unstack(canvas - sides, 2)
    margins = [[0, below], [0, beside]]
    return tf.pad(image, [*margins, [0, 0]]), tf.pad(tf.ones(sides, tf.bool), margins)
