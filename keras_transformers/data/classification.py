"""Classification data from disk to batches: finds the format, then decodes and augments."""

from functools import partial
from pathlib import Path

import tensorflow as tf

from keras_transformers.data import image_folder, labelled_images, packing, tfrecords
from keras_transformers.data.augmentation import Augmentation, mixup
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.decoding import decode_or_name
from keras_transformers.data.labelled_images import LabelledImages
from keras_transformers.data.plans import PlannedBatches, seeded_batches
from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.data.problems import Problems
from keras_transformers.errors import UserError


def open_data(data: Path) -> DataSet:
    splits = packing.find_splits(data, "classification", labelled_images.unpack) or {
        name: partial(tfrecords.read, shards, data)
        for name, shards in tfrecords.find_splits(data).items()
    }
    if not splits and not data.is_dir():
        raise UserError(f"{data} is neither a folder nor a TFRecord file.")
    splits = splits or {
        name: partial(image_folder.read, folder)
        for name, folder in image_folder.find_splits(data).items()
    }
    return DataSet(data, splits, Problems(data))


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
) -> PlannedBatches:
    """(images, labels), shuffled and augmented anew each pass."""
    read = examples.reader()

    def load(row: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        name, encoded, label = read(row)
        pixels = augmentation.apply(decode_or_name(encoded, name), preprocessing, seed)
        return preprocessing.normalize(pixels), label, seed

    def mix(images: tf.Tensor, labels: tf.Tensor, seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not augmentation.mixup:
            return images, labels
        shares = tf.one_hot(labels, len(examples.class_names))
        return mixup(images, shares, augmentation.mixup, tf.reduce_max(seeds, axis=0) - 1)

    return seeded_batches(examples, load, batch_size, seed).mapped(mix)
