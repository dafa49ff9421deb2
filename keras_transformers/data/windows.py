"""How a segmentation model sees an image: at which scales, and through which windows."""

from typing import Self

import pydantic
import tensorflow as tf

from keras_transformers.data.preprocessing import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Deviations,
    PixelSteps,
    Size,
)

# A strip of a few pixels is not enlarged until it fills a window: it would need thousands.
LONGEST_IN_WINDOWS = 4


class Windows(PixelSteps):
    """Images keep their proportions.

    Attributes:
        size: The (height, width) of a training crop, and of a window.
        stride: From one window to the next. The last of a row or a column moves back to fit.
        short_side, long_side: The shorter side is scaled to the first, unless the longer one
            would then exceed the second. It is then raised to a window's shorter side.
        whole: Feed each scaled image in one piece, in place of windows.
        scales: Factors on those two sides. The probabilities from all of them are averaged.
        flip: Also average with each mirror image's.
    """

    size: Size
    stride: Size
    short_side: pydantic.PositiveInt
    long_side: pydantic.PositiveInt
    whole: bool = False
    scales: tuple[pydantic.PositiveFloat, ...] = pydantic.Field(default=(1.0,), min_length=1)
    flip: bool = False
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: Deviations = IMAGENET_STD

    @pydantic.model_validator(mode="after")
    def _leaves_no_gaps(self) -> Self:
        if self.stride[0] > self.size[0] or self.stride[1] > self.size[1]:
            raise ValueError(f"windows of {self.size} at a stride of {self.stride} leave gaps.")
        if self.short_side > self.long_side:
            raise ValueError(f"short_side is {self.short_side}; long_side must be at least that.")
        return self

    def at_size(self, size: tuple[int, int]) -> Self:
        """Windows of another size, which overlap by the same share."""
        stride = [max(size[at] * self.stride[at] // self.size[at], 1) for at in (0, 1)]
        return self.parse(dict(self) | {"size": size, "stride": stride}, "The image size")

    def scaled_size(self, sides: tf.Tensor, factor: tf.Tensor, raised: bool = True) -> tf.Tensor:
        """An image's (height, width) -> the same once it is scaled."""
        sides = tf.cast(sides, tf.float32)
        short, long = tf.reduce_min(sides), tf.reduce_max(sides)
        scale = factor * tf.minimum(self.short_side / short, self.long_side / long)
        if raised:
            least = tf.minimum(min(self.size) / short, LONGEST_IN_WINDOWS * max(self.size) / long)
            scale = tf.maximum(scale, least)
        return tf.maximum(tf.cast(sides * scale + 0.5, tf.int32), 1)

    def view(self, pixels: tf.Tensor, factor: tf.Tensor = 1.0) -> tf.Tensor:
        """uint8 (height, width, 3) -> the same, scaled and normalised."""
        size = self.scaled_size(tf.shape(pixels)[:2], factor)
        return self.normalize(self.scaled_to(pixels, size))

    def starts(self, length: tf.Tensor, axis: int) -> tf.Tensor:
        """Where the windows start along a side, (windows,)."""
        last = tf.maximum(length - self.size[axis], 0)
        return tf.minimum(tf.range(0, last + self.stride[axis], self.stride[axis]), last)

    def count(self, sides: tuple[int, int]) -> int:
        """How many windows cover an image of this (height, width), once it is scaled."""
        height, width = self.scaled_size(sides, 1.0)
        return len(self.starts(height, 0)) * len(self.starts(width, 1))


def padded_to(images: tf.Tensor, size: tuple[int, int], value: int = 0) -> tf.Tensor:
    """(..., height, width, channels), padded at the bottom and the right to at least `size`."""
    below, beside = tf.unstack(tf.maximum(size - tf.shape(images)[-3:-1], 0), 2)
    margins = [[0, 0]] * (len(images.shape) - 3) + [[0, below], [0, beside], [0, 0]]
    return tf.pad(images, margins, constant_values=value)
