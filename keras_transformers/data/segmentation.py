"""Images with masks to batches."""

import tensorflow as tf

from keras_transformers.data.decoding import decode_or_name
from keras_transformers.data.mask_augmentation import MaskAugmentation, mask_part
from keras_transformers.data.masked_images import MaskedImages, unpacked
from keras_transformers.data.plans import PlannedBatches, seeded_batches
from keras_transformers.data.windows import Windows, padded_to
from keras_transformers.losses.pixel_loss import IGNORED


def training_batches(
    examples: MaskedImages,
    windows: Windows,
    augmentation: MaskAugmentation,
    batch_size: int,
    seed: int,
) -> PlannedBatches:
    """(images, masks) of a window's size, shuffled and augmented anew each pass."""
    read = examples.reader()

    def load(row: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        name, encoded, mask = read(row)
        return augmentation.apply(decode_or_name(encoded, name), unpacked(mask), windows, seed)

    return seeded_batches(examples, load, batch_size, seed)


def whole_images(examples: MaskedImages, windows: Windows) -> tf.data.Dataset:
    """Batches of one image, scaled as it is when served.

    The inputs are `images` and the original `image_size`. The targets are `masks` at the size of
    `images`, for the loss, and the `originals`, packed, for the metric.
    """

    def load(name: tf.Tensor, encoded: tf.Tensor, packed: tf.Tensor) -> tuple[dict, dict]:
        image, mask = windows.view(decode_or_name(encoded, name)), unpacked(packed)
        size = tf.shape(image)[:2]
        targets = {"masks": mask_part(mask, size, size, (0, 0)), "originals": packed}
        return {"images": image, "image_size": tf.shape(mask)}, targets

    return examples.stream().map(load).batch(1).prefetch(2)


def window_batches(examples: MaskedImages, windows: Windows, batch_size: int) -> tf.data.Dataset:
    """(images, masks) of every window that is run when the images are served."""
    height, width = windows.size

    def cut(inputs: dict, targets: dict) -> tf.data.Dataset:
        image = padded_to(inputs["images"][0], windows.size)
        mask = padded_to(targets["masks"][0, ..., None], windows.size, IGNORED)[..., 0]
        starts = tf.meshgrid(*(windows.starts(tf.shape(mask)[at], at) for at in (0, 1)))
        corners = tf.data.Dataset.from_tensor_slices(tuple(tf.reshape(x, [-1]) for x in starts))
        return corners.map(
            lambda top, left: (
                tf.slice(image, (top, left, 0), (height, width, 3)),
                tf.slice(mask, (top, left), (height, width)),
            )
        )

    return whole_images(examples, windows).flat_map(cut).batch(batch_size).prefetch(2)
