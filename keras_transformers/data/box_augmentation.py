"""Random changes to an image and its boxes: the DETR paper's flip, crop and scales."""

import numpy as np
import pydantic
import tensorflow as tf

from keras_transformers.data.boxed_images import NO_LABEL
from keras_transformers.data.preprocessing import ImageScaling
from keras_transformers.losses.boxes import to_centres, to_corners
from keras_transformers.schema import Settings

# A crop's sides lie between these two, once the image's shorter side is one of those three.
CROP_SIDES = (384, 600)
CROPPED_FROM = (400, 500, 600)


class BoxAugmentation(Settings):
    """What `training=True` does to images and boxes.

    Attributes:
        flip: Mirror half of the images left to right.
        crop: The share of images of which a random part is taken.
        scales: The shorter sides to choose among. Defaults to the one that is served.
    """

    flip: bool = True
    crop: float = pydantic.Field(default=0.0, ge=0, le=1)
    scales: tuple[pydantic.PositiveInt, ...] = ()

    def draw(
        self, sizes: np.ndarray, scaling: ImageScaling, random: np.random.Generator
    ) -> np.ndarray:
        """Images' sizes, (n, 2) -> how each is seen, (n, 7), decided before it is read.

        A view is its final size, its crop's size and start, and whether it is mirrored.
        """
        count = len(sizes)
        # The paper resizes, crops and resizes again. Cropping the original saves the first resize.
        zoom = (sizes.min(axis=1) / random.choice(CROPPED_FROM, count))[:, None]
        least, most = CROP_SIDES[0] * zoom, np.minimum(CROP_SIDES[1] * zoom, sizes)
        crops = np.maximum(random.uniform(least, most).astype(int), 1)
        crops = np.where(random.random((count, 1)) < self.crop, crops, sizes)
        scaled = scaling.fitted_size(
            crops, random.choice(self.scales or [scaling.short_side], count)
        )
        starts = random.integers(sizes - crops + 1)
        return np.c_[scaled.numpy(), crops, starts, random.integers(1 + self.flip, size=count)]

    def apply(
        self, pixels: tf.Tensor, objects: tf.Tensor, scaling: ImageScaling, view: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """uint8 (height, width, 3) and its objects, (n, 5) -> the same, as a `view` has them."""
        view = tf.ensure_shape(view, (7,))
        if self.crop:
            pixels, objects = _cropped(pixels, objects, view[2:4], view[4:6])
        scaled, is_mirrored = scaling.scaled_to(pixels, view[:2]), view[6] > 0
        mirrored = tf.concat([1 - objects[:, :1], objects[:, 1:]], axis=1)
        return (
            tf.cond(is_mirrored, lambda: tf.reverse(scaled, [1]), lambda: scaled),
            tf.where(is_mirrored, mirrored, objects),
        )


def _cropped(
    pixels: tf.Tensor, objects: tf.Tensor, size: tf.Tensor, start: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    def by_corner(height_and_width: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(height_and_width, [1, 0, 1, 0]), tf.float32)

    corners = to_corners(objects[:, :4]) * by_corner(tf.shape(pixels)) - by_corner(start)
    boxes = to_centres(tf.clip_by_value(corners / by_corner(size), 0, 1))
    is_left = tf.reduce_all(boxes[:, 2:] > 0, axis=1, keepdims=True)
    objects = tf.where(is_left, tf.concat([boxes, objects[:, 4:]], axis=1), NO_LABEL)
    return pixels[start[0] : start[0] + size[0], start[1] : start[1] + size[1]], objects
