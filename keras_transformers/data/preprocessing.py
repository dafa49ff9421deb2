"""From decoded pixels to a model's input: resize, crop and normalise."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import pydantic
import tensorflow as tf

from keras_transformers.schema import Settings

KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic", "lanczos": "lanczos3"}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The longer side over the shorter, of the shapes that images are padded to.
PROPORTIONS = (1, 4 / 3, 5 / 3)

Size = tuple[pydantic.PositiveInt, pydantic.PositiveInt]
Deviations = tuple[pydantic.PositiveFloat, pydantic.PositiveFloat, pydantic.PositiveFloat]


class PixelSteps(Settings):
    """How a model wants its pixels. Resizing is antialiased, as Pillow's is.

    Attributes:
        resample: The resizing filter.
        mean, std: The model gets (pixel / 255 - mean) / std. The default gives -1 to 1.
    """

    resample: Literal["bilinear", "bicubic", "lanczos"] = "bilinear"
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: Deviations = (0.5, 0.5, 0.5)

    @pydantic.field_validator("mean", "std", mode="before")
    @classmethod
    def _for_each_channel(cls, value: object) -> object:
        return (value,) * 3 if isinstance(value, int | float) else value

    def scaled_to(self, pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """uint8 (height, width, 3) -> uint8 (*size, 3)."""
        resized = tf.cond(
            tf.reduce_all(size == tf.shape(pixels)[:2]),
            lambda: pixels,
            lambda: self.part(pixels, size, size, (0, 0)),
        )
        return tf.ensure_shape(resized, (None, None, 3))

    def part(self, pixels: tf.Tensor, resized: Any, size: Any, start: Any) -> tf.Tensor:
        """`size` pixels from `start` of the image at size `resized`; only they are computed."""
        scale = tf.cast(resized, tf.float32) / tf.cast(tf.shape(pixels)[:2], tf.float32)
        shift = -tf.cast(start, tf.float32)
        # Columns, rounding, then rows: the order that the pretrained models were scored with.
        for axis in (1, 0):
            pixels = tf.transpose(pixels, (1, 0, 2))
            pixels = self._resample_first_axis(pixels, size[axis], scale[axis], shift[axis])
        return pixels

    def _resample_first_axis(
        self, pixels: tf.Tensor, length: Any, scale: tf.Tensor, shift: tf.Tensor
    ) -> tf.Tensor:
        # Seen as one column with many channels, the image is resampled in vectorised rows.
        resampled = tf.raw_ops.ScaleAndTranslate(
            images=tf.reshape(pixels, (1, tf.shape(pixels)[0], 1, -1)),
            size=(length, 1),
            scale=(scale, 1.0),
            translation=(shift, 0.0),
            kernel_type=KERNELS[self.resample],
        )
        return tf.reshape(to_uint8(resampled), (length, -1, 3))

    def normalize(self, pixels: tf.Tensor) -> tf.Tensor:
        """(..., 3) from 0 to 255 -> the model's float32 input."""
        # A flat row keeps the arithmetic vectorised; broadcasting over three channels does not.
        row = pixels.shape[-2] or tf.shape(pixels)[-2]
        rows = tf.reshape(tf.cast(pixels, tf.float32), (-1, row * 3))
        scaled = (rows - tf.tile(self.mean, [row]) * 255) / (tf.tile(self.std, [row]) * 255)
        return tf.ensure_shape(tf.reshape(scaled, tf.shape(pixels)), pixels.shape)


class ImagePreprocessing(PixelSteps):
    """For a model that takes one size.

    Attributes:
        size: The model's input, (height, width).
        resize_to: With None, the image is stretched to `size`. Otherwise it is resized to this
            (height, width), or to this shorter side, and `size` is cut from its centre.
    """

    size: Size
    resize_to: pydantic.PositiveInt | Size | None = None

    @pydantic.model_validator(mode="after")
    def _crop_fits(self) -> Self:
        sides = (self.resize_to,) * 2 if isinstance(self.resize_to, int) else self.resize_to
        if sides and (sides[0] < self.size[0] or sides[1] < self.size[1]):
            raise ValueError(f"a crop of {self.size} does not fit in resize_to, {self.resize_to}.")
        return self

    def at_size(self, size: tuple[int, int]) -> Self:
        """The same steps for another input size, with the same share cropped away."""
        resize_to = self.resize_to
        if isinstance(resize_to, int):
            resize_to = round(resize_to * max(size) / max(self.size))
        elif resize_to is not None:
            height, width = (round(resize_to[i] * size[i] / self.size[i]) for i in (0, 1))
            resize_to = height, width
        return self.parse({**dict(self), "size": size, "resize_to": resize_to}, "The image size")

    def fit(self, pixels: tf.Tensor) -> tf.Tensor:
        """uint8 (height, width, 3) -> uint8 (*size, 3), as for evaluation."""
        if not isinstance(self.resize_to, int):
            return self.resize(pixels, self.resize_to)
        sides = tf.cast(tf.shape(pixels)[:2], tf.int64)
        return self.resize(pixels, sides * self.resize_to // tf.reduce_min(sides))

    def resize(self, pixels: tf.Tensor, resized: tf.Tensor | None = None) -> tf.Tensor:
        """The central `size` pixels of the image at size `resized`; only they are computed."""
        resized = tf.cast(self.size if resized is None else resized, tf.int32)
        pixels = self.part(pixels, resized, self.size, (resized - self.size) // 2)
        return tf.ensure_shape(pixels, (*self.size, 3))


class ImageScaling(PixelSteps):
    """For a model that takes any size. Images keep their proportions.

    Attributes:
        short_side, long_side: The shorter side is scaled to the first, unless the longer one
            would then exceed the second.
        within: In place of those: the (height, width) that every image is scaled to fit into.
    """

    short_side: pydantic.PositiveInt = 800
    long_side: pydantic.PositiveInt = 1333
    within: Size | None = None
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: Deviations = IMAGENET_STD

    def fit(self, pixels: tf.Tensor) -> tf.Tensor:
        """uint8 (height, width, 3) -> the same, scaled."""
        return self.scaled_to(pixels, self.fitted_size(tf.shape(pixels)[:2], self.short_side))

    def fitted_size(self, size: Any, short_side: Any) -> tf.Tensor:
        """(..., 2) -> int32 (..., 2), for a `short_side` that may be one for each, (...)."""
        sides = tf.cast(size, tf.float64)
        if self.within is not None:
            scale = tf.reduce_min(self.within / sides, -1)
        else:
            short = tf.cast(short_side, tf.float64) / tf.reduce_min(sides, -1)
            scale = tf.minimum(short, self.long_side / tf.reduce_max(sides, -1))
        return tf.maximum(tf.cast(sides * tf.expand_dims(scale, -1) + 1e-6, tf.int32), 1)

    def canvases(self, short_sides: Sequence[int] = ()) -> list[tuple[int, int]]:
        """A few (height, width), smallest first, one of which holds whatever `fit` gives."""
        if self.within is not None:
            return [self.within]
        sides = sorted({min(side, self.long_side) for side in short_sides or [self.short_side]})
        rungs = {sides[0], sides[len(sides) // 2], sides[-1]}
        wide = {(sides[-1], self.long_side)} | {
            (short, min(math.floor(short * proportion), self.long_side))
            for short in rungs
            for proportion in PROPORTIONS
        }
        shapes = wide | {(width, height) for height, width in wide}
        return sorted(shapes, key=lambda shape: (math.prod(shape), shape))


def to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(pixels + 0.5, 0, 255), tf.uint8)
