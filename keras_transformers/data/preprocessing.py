"""From decoded pixels to a model's input: resize, crop and normalise."""

from typing import Literal, Self

import pydantic
import tensorflow as tf

from keras_transformers.schema import Settings

KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic", "lanczos": "lanczos3"}


class ImagePreprocessing(Settings):
    """How a model wants its images. Resizing is antialiased, as Pillow's is.

    Attributes:
        size: The model's input, (height, width).
        resize_to: With None, the image is stretched to `size`. Otherwise it is resized to this
            (height, width), or to this shorter side, and `size` is cut from its centre.
        resample: The resizing filter.
        mean, std: The model gets (pixel / 255 - mean) / std. The default gives -1 to 1.
    """

    size: tuple[pydantic.PositiveInt, pydantic.PositiveInt]
    resize_to: pydantic.PositiveInt | tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = (
        None
    )
    resample: Literal["bilinear", "bicubic", "lanczos"] = "bilinear"
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[pydantic.PositiveFloat, pydantic.PositiveFloat, pydantic.PositiveFloat] = (
        0.5,
        0.5,
        0.5,
    )

    @pydantic.field_validator("mean", "std", mode="before")
    @classmethod
    def _for_each_channel(cls, value: object) -> object:
        return (value,) * 3 if isinstance(value, int | float) else value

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
        resized = tf.cast(self.size if resized is None else resized, tf.float32)
        scale = resized / tf.cast(tf.shape(pixels)[:2], tf.float32)
        shift = -tf.floor((resized - self.size) / 2)
        # Columns, rounding, then rows: the order that the pretrained models were scored with.
        for axis in (1, 0):
            pixels = tf.transpose(pixels, (1, 0, 2))
            pixels = self._resample_first_axis(pixels, self.size[axis], scale[axis], shift[axis])
        return tf.ensure_shape(pixels, (*self.size, 3))

    def _resample_first_axis(
        self, pixels: tf.Tensor, length: int, scale: tf.Tensor, shift: tf.Tensor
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
        row = self.size[1]
        rows = tf.reshape(tf.cast(pixels, tf.float32), (-1, row * 3))
        scaled = (rows - tf.tile(self.mean, [row]) * 255) / (tf.tile(self.std, [row]) * 255)
        return tf.ensure_shape(tf.reshape(scaled, tf.shape(pixels)), pixels.shape)


def to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(pixels + 0.5, 0, 255), tf.uint8)
