"""Random changes to an image and its boxes: the DETR paper's flip, crop and scales."""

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

    def apply(
        self, pixels: tf.Tensor, objects: tf.Tensor, scaling: ImageScaling, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """uint8 (height, width, 3) and its objects, (n, 5) -> the same, changed and resized."""
        mirrors, crops, scale, *for_crop = tf.unstack(tf.random.stateless_uniform((8,), seed))
        if self.crop:
            whole = pixels, objects
            pixels, objects = tf.cond(
                crops < self.crop, lambda: _cropped(*whole, *for_crop), lambda: whole
            )
        pixels = scaling.fit(pixels, _choice(self.scales, scale) if self.scales else None)
        if self.flip:
            unmirrored = pixels
            pixels = tf.cond(mirrors < 0.5, lambda: tf.reverse(unmirrored, [1]), lambda: unmirrored)
            mirrored = tf.concat([1 - objects[:, :1], objects[:, 1:]], axis=1)
            objects = tf.where(mirrors < 0.5, mirrored, objects)
        return pixels, objects


def _choice(values: tuple[int, ...], draw: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, tf.cast(draw * len(values), tf.int32))


def _cropped(
    pixels: tf.Tensor, objects: tf.Tensor, scale: tf.Tensor, *draws: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The paper resizes, crops and resizes again. Cropping the original saves the first resize."""
    sides = tf.cast(tf.shape(pixels)[:2], tf.float32)
    zoom = tf.reduce_min(sides) / tf.cast(_choice(CROPPED_FROM, scale), tf.float32)
    least, most = CROP_SIDES[0] * zoom, tf.minimum(CROP_SIDES[1] * zoom, sides)
    size = tf.maximum(tf.floor(least + (most - least) * tf.stack(draws[:2])), 1)
    start = tf.floor((sides - size + 1) * tf.stack(draws[2:]))
    start = tf.minimum(start, sides - size)

    def by_corner(height_and_width: tf.Tensor) -> tf.Tensor:
        return tf.gather(height_and_width, [1, 0, 1, 0])

    corners = (to_corners(objects[:, :4]) * by_corner(sides) - by_corner(start)) / by_corner(size)
    boxes = to_centres(tf.clip_by_value(corners, 0, 1))
    is_left = tf.reduce_all(boxes[:, 2:] > 0, axis=1, keepdims=True)
    objects = tf.where(is_left, tf.concat([boxes, objects[:, 4:]], axis=1), NO_LABEL)
    (top, left), (height, width) = (tf.unstack(tf.cast(x, tf.int32)) for x in (start, size))
    return pixels[top : top + height, left : left + width], objects
