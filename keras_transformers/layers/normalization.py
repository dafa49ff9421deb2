"""Layer, RMS and group normalisation, in the forms that convert well to LiteRT."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, register

_SHRINKS = contextvars.ContextVar("shrinks", default=False)


@contextlib.contextmanager
def squares_kept_small() -> Iterator[None]:
    """While it lasts, norms divide by the largest value first: 256 squared overflows float16."""
    with _SHRINKS.set(True):
        yield


def standardize(inputs: Tensor, axis: int | tuple[int, ...], epsilon: float) -> Tensor:
    """Zero mean and unit variance along `axis`, in float32."""
    inputs = ops.cast(inputs, "float32")
    return unit_mean_square(inputs - ops.mean(inputs, axis, keepdims=True), axis, epsilon)


def unit_mean_square(
    inputs: Tensor, axis: int | tuple[int, ...], epsilon: float, scale: Tensor | None = None
) -> Tensor:
    if _SHRINKS.get():
        factor = 1 / (ops.max(ops.abs(inputs), axis, keepdims=True) + 1e-2)
        inputs, epsilon = inputs * factor, ops.square(factor * epsilon**0.5)
    # Applied last, the scale would be folded into the next kernel. That kernel's int8 inputs would
    # then have the outliers that the scale has learnt to shrink.
    scaled = inputs if scale is None else ops.multiply(inputs, scale)
    return scaled * ops.rsqrt(ops.mean(inputs * inputs, axis, keepdims=True) + epsilon)


@register
class LayerNorm(Configured):
    """Normalises the last axis of (..., width).

    It computes what `keras.layers.LayerNormalization` does, with the papers' epsilon as its
    default and in fewer passes over the input.

    Example:
        >>> tuple(LayerNorm()(keras.random.normal((2, 5, 32))).shape)
        (2, 5, 32)
    """

    def __init__(self, epsilon: float = 1e-6, scale_initializer: str = "ones", **kwargs: Any):
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.scale_initializer = scale_initializer
        self.supports_masking = True
        self.autocast = False

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1:]
        self.scale = self.add_weight(width, self.scale_initializer, autocast=False, name="scale")
        self.bias = self.add_weight(width, "zeros", autocast=False, name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        outputs = ops.add(ops.multiply(self._standardize(inputs), self.scale), self.bias)
        return ops.cast(outputs, self.compute_dtype)

    def _standardize(self, inputs: Tensor) -> Tensor:
        return standardize(inputs, -1, self.epsilon)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class RMSNorm(Configured):
    """Scales the last axis of (..., width) to a root mean square of 1, as T5 does. It has no bias.

    Example:
        >>> tuple(RMSNorm()(keras.random.normal((2, 5, 32))).shape)
        (2, 5, 32)
    """

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.supports_masking = True
        self.autocast = False

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", autocast=False, name="scale")

    def call(self, inputs: Tensor) -> Tensor:
        scaled = unit_mean_square(ops.cast(inputs, "float32"), -1, self.epsilon, self.scale)
        return ops.cast(scaled, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


NORMS = {"layer": LayerNorm, "rms": RMSNorm}


@register
class GroupNorm(LayerNorm):
    """Normalises each group of channels of (batch, height, width, channels) over the image.

    `keras.layers.GroupNormalization` reshapes to five axes, which LiteRT's GPU refuses.

    Example:
        >>> tuple(GroupNorm(groups=4)(keras.random.normal((2, 6, 9, 32))).shape)
        (2, 6, 9, 32)
    """

    def __init__(self, groups: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = groups

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] % self.groups:
            raise ValueError(f"{input_shape[-1]} channels do not divide into {self.groups} groups.")
        super().build(input_shape)

    def _standardize(self, inputs: Tensor) -> Tensor:
        batch, height, width, channels = shape = ops.shape(inputs)
        grouped = ops.reshape(inputs, (batch, height * width, self.groups, channels // self.groups))
        return ops.reshape(standardize(grouped, (1, 3), self.epsilon), shape)
