"""Random changes to an image and its mask: SETR's scale, crop, flip and colour jitter."""

from collections.abc import Callable
from typing import Self

import pydantic
import tensorflow as tf

from keras_transformers.data.windows import Windows, padded_to
from keras_transformers.losses.pixel_loss import IGNORED
from keras_transformers.schema import Settings

CROP_TRIES = 10


class MaskAugmentation(Settings):
    """What `training=True` does to images and masks. The defaults are the paper's.

    Attributes:
        scales: The least and the most factor on the size at which images are served.
        largest_class: A crop is drawn again, up to ten times, while one class has more than this
            share of its labelled pixels.
        flip: Mirror half of the images left to right.
        colour_jitter: Change brightness, contrast, saturation and hue, each in half of the images.
    """

    scales: tuple[pydantic.PositiveFloat, pydantic.PositiveFloat] = (0.5, 2.0)
    largest_class: float = pydantic.Field(default=0.75, gt=0, le=1)
    flip: bool = True
    colour_jitter: bool = True

    @pydantic.model_validator(mode="after")
    def _scales_in_order(self) -> Self:
        if self.scales[0] > self.scales[1]:
            raise ValueError(f"scales must be [least, most]; got {list(self.scales)}.")
        return self

    def apply(
        self, pixels: tf.Tensor, mask: tf.Tensor, windows: Windows, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """uint8 (height, width, 3) and (height, width) -> a window's model input and its mask."""
        scale_seed, crop_seed, flip_seed, colour_seed = tf.unstack(tf.random.split(seed, 4))
        factor = tf.random.stateless_uniform((), scale_seed, *self.scales)
        scaled = windows.scaled_size(tf.shape(mask), factor, raised=False)
        size = tf.minimum(scaled, windows.size)
        start = self._crop_start(mask, scaled, size, crop_seed)
        pixels = windows.part(pixels, scaled, size, start)
        mask = mask_part(mask, scaled, size, start)
        if self.flip:
            axes = tf.boolean_mask([1], [tf.random.stateless_uniform((), flip_seed) < 0.5])
            pixels, mask = tf.reverse(pixels, axes), tf.reverse(mask, axes)
        if self.colour_jitter:
            pixels = _jittered(tf.cast(pixels, tf.float32), colour_seed)
        image = padded_to(windows.normalize(pixels), windows.size)
        mask = padded_to(mask[..., None], windows.size, IGNORED)[..., 0]
        return tf.ensure_shape(image, (*windows.size, 3)), tf.ensure_shape(mask, windows.size)

    def _crop_start(
        self, mask: tf.Tensor, scaled: tf.Tensor, size: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        draws = tf.random.stateless_uniform((CROP_TRIES + 1, 2), seed)
        starts = tf.cast(draws * tf.cast(scaled - size + 1, tf.float32), tf.int32)
        starts = tf.minimum(starts, scaled - size)

        def is_lopsided(at: tf.Tensor) -> tf.Tensor:
            crop = tf.cast(mask_part(mask, scaled, size, starts[at]), tf.int32)
            counts = tf.math.bincount(tf.reshape(crop, [-1]), minlength=256, dtype=tf.float32)
            counts = counts[:IGNORED]
            total = tf.reduce_sum(counts)
            return (total == 0) | (tf.reduce_max(counts) > self.largest_class * total)

        (chosen,) = tf.while_loop(
            is_lopsided, lambda at: [at + 1], [0], maximum_iterations=CROP_TRIES
        )
        return starts[chosen]


def mask_part(mask: tf.Tensor, scaled: tf.Tensor, size: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """`size` pixels from `start` of the mask at size `scaled`, each from the nearest centre."""
    sides = tf.shape(mask)
    for axis in (0, 1):
        centres = tf.cast(start[axis] + tf.range(size[axis]), tf.float64) + 0.5
        mask = tf.gather(mask, tf.cast(centres * (sides / scaled)[axis], tf.int32), axis=axis)
    return mask


def _jittered(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """float32 (height, width, 3), from 0 to 255."""
    coins, amounts = tf.unstack(tf.random.stateless_uniform((2, 5), seed, -1, 1))

    def maybe(applies: tf.Tensor, change: Callable[[tf.Tensor], tf.Tensor]) -> None:
        nonlocal pixels
        before = pixels
        pixels = tf.cond(applies, lambda: tf.clip_by_value(change(before), 0, 255), lambda: before)

    def contrast(image: tf.Tensor) -> tf.Tensor:
        return image * (1 + amounts[1] / 2)

    contrast_comes_first = coins[4] > 0
    maybe(coins[0] > 0, lambda image: image + 32 * amounts[0])
    maybe((coins[1] > 0) & contrast_comes_first, contrast)
    maybe(coins[2] > 0, lambda image: tf.image.adjust_saturation(image, 1 + amounts[2] / 2))
    maybe(coins[3] > 0, lambda image: tf.image.adjust_hue(image, amounts[3] / 10))
    maybe((coins[1] > 0) & ~contrast_comes_first, contrast)
    return pixels
