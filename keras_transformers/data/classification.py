"""Classification data from disk to batches: finds the format, then decodes and augments."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorflow as tf

from keras_transformers.data import image_folder, tfrecords
from keras_transformers.data.augmentation import Augmentation, mixup
from keras_transformers.data.decoding import decode_or_name
from keras_transformers.data.examples import LabelledImages
from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.data.seeds import with_seeds
from keras_transformers.data.splits import choose_split
from keras_transformers.errors import UserError


def find_splits(data: Path) -> dict[str, Callable[[], LabelledImages]]:
    """Each split's name, and a function that reads it."""
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if shards := tfrecords.find_splits(data):
        return {name: partial(tfrecords.read, files, data) for name, files in shards.items()}
    if not data.is_dir():
        raise UserError(f"{data} is neither a folder nor a TFRecord file.")
    return {
        name: partial(image_folder.read, f) for name, f in image_folder.find_splits(data).items()
    }


def read_split(data: Path, split: str | None) -> LabelledImages:
    splits = find_splits(data)
    return splits[choose_split(split, splits, data)]()


def evaluation_batches(
    examples: LabelledImages, preprocessing: ImagePreprocessing, batch_size: int
) -> tf.data.Dataset:
    """(images, labels), in order, preprocessed as they are when served."""

    def load(name: tf.Tensor, encoded: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return preprocessing.normalize(preprocessing.fit(decode_or_name(encoded, name))), label

    loaded = examples.stream().map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return loaded.batch(batch_size).prefetch(tf.data.AUTOTUNE)


def training_batches(
    examples: LabelledImages,
    preprocessing: ImagePreprocessing,
    augmentation: Augmentation,
    batch_size: int,
    seed: int,
    repeat: bool,
) -> tf.data.Dataset:
    """(images, labels), shuffled and augmented anew each pass. Repeated, all batches are full."""

    def load(example: tuple[tf.Tensor, ...], seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        name, encoded, label = example
        pixels = augmentation.apply(decode_or_name(encoded, name), preprocessing, seed)
        return preprocessing.normalize(pixels), label

    def mix(batch: tuple[tf.Tensor, ...], seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, labels = batch
        shares = tf.one_hot(labels, len(examples.class_names))
        return mixup(images, shares, augmentation.mixup, seed)

    stream = examples.stream(seed).repeat() if repeat else examples.stream(seed)
    loaded = with_seeds(stream, 2 * seed).map(load, num_parallel_calls=tf.data.AUTOTUNE)
    batches = loaded.batch(batch_size, drop_remainder=repeat)
    if augmentation.mixup:
        batches = with_seeds(batches, 2 * seed + 1).map(mix)
    return batches.prefetch(2)
