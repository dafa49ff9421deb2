"""Random changes to training images for classification: crop, flip, RandAugment and mixup."""

from typing import Annotated, Self

import pydantic
import tensorflow as tf

from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.data.rand_augment import MAX_MAGNITUDE, rand_augment
from keras_transformers.schema import Settings

Share = Annotated[float, pydantic.Field(gt=0, le=1)]


class Augmentation(Settings):
    """What `training=True` does to images.

    Attributes:
        crop_area: The least and the most of an image's area that a random crop covers. With
            None, images are resized as for evaluation.
        flip: Mirror half of the images left to right.
        rand_augment_ops: How many RandAugment operations each image gets.
        rand_augment_magnitude: Their strength, from 0 to 30.
        mixup: Mixup's alpha. Above 0, labels come as shares, (batch, classes).
    """

    crop_area: tuple[Share, Share] | None = (0.6, 1.0)
    flip: bool = True
    rand_augment_ops: pydantic.NonNegativeInt = 0
    rand_augment_magnitude: float = pydantic.Field(default=10, ge=0, le=MAX_MAGNITUDE)
    mixup: pydantic.NonNegativeFloat = 0.0

    @pydantic.model_validator(mode="after")
    def _area_in_order(self) -> Self:
        if self.crop_area and self.crop_area[0] > self.crop_area[1]:
            raise ValueError(f"crop_area must be [least, most]; got {list(self.crop_area)}.")
        return self

    def apply(
        self, pixels: tf.Tensor, preprocessing: ImagePreprocessing, seed: tf.Tensor
    ) -> tf.Tensor:
        """uint8 (height, width, 3) -> uint8 (*preprocessing.size, 3)."""
        crop_seed, flip_seed, operation_seed = tf.unstack(tf.random.split(seed, 3))
        if self.crop_area is None:
            pixels = preprocessing.fit(pixels)
        else:
            aspect = preprocessing.size[1] / preprocessing.size[0]
            pixels = preprocessing.resize(random_crop(pixels, self.crop_area, aspect, crop_seed))
        if self.flip:
            pixels = tf.image.stateless_random_flip_left_right(pixels, flip_seed)
        if self.rand_augment_ops:
            pixels = rand_augment(
                pixels, self.rand_augment_ops, self.rand_augment_magnitude, operation_seed
            )
        return pixels


def random_crop(
    pixels: tf.Tensor, area: tuple[float, float], aspect: float, seed: tf.Tensor
) -> tf.Tensor:
    """Inception's crop, within 4:3 of `aspect` (width over height); if none fits, the image."""
    start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.shape(pixels),
        bounding_boxes=tf.zeros((1, 0, 4)),
        seed=seed,
        min_object_covered=0,
        aspect_ratio_range=(aspect * 3 / 4, aspect * 4 / 3),
        area_range=area,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.slice(pixels, start, size)


def mixup(
    images: tf.Tensor, shares: tf.Tensor, alpha: float, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Blends each of (batch, ...) images and (batch, classes) labels with the one before it."""
    first, second = tf.unstack(tf.random.stateless_gamma((2,), seed, alpha, dtype=tf.float64))
    # A Beta(alpha, alpha) draw; the larger part stays with the example itself.
    other = tf.cast(tf.math.divide_no_nan(tf.minimum(first, second), first + second), tf.float32)
    images, shares = (x + other * (tf.roll(x, 1, axis=0) - x) for x in (images, shares))
    return images, shares
