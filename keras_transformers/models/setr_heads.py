"""SETR's decoders: from a grid of tokens to logits that are one resize away from the image."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformers.layers import LayerNorm
from keras_transformers.layers.base import Shape, Tensor
from keras_transformers.layers.upsampling import upsample


def _kernel_initializer() -> keras.Initializer:
    """PyTorch's default, which the paper's learning rates go with."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


def classifier(
    size: int, channels: int, num_classes: int, name: str = "classes", **options: Any
) -> keras.layers.Conv2D:
    conv = keras.layers.Conv2D(
        num_classes,
        size,
        padding="same",
        data_format="channels_last",
        kernel_initializer=_kernel_initializer(),
        name=name,
        **options,
    )
    conv.build((None, None, None, channels))
    return conv


class ConvNormReLU(keras.layers.Layer):
    """`shape` is (kernel size, channels, filters). Outside training, the norm is folded in."""

    def __init__(self, shape: tuple[int, int, int], use_bias: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.use_bias = shape, use_bias
        self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        size, channels, filters = self.shape
        self.kernel = self.add_weight(
            (size, size, channels, filters), _kernel_initializer(), autocast=False, name="kernel"
        )
        if self.use_bias:
            self.bias = self.add_weight((filters,), "zeros", autocast=False, name="bias")
        # JAX takes the statistics over all devices by itself, and Keras refuses the option there.
        shared = keras.backend.backend() == "tensorflow"
        self.norm = keras.layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, synchronized=shared, name="norm", dtype=self.dtype_policy
        )
        self.norm.build((None, None, None, filters))

    def call(self, maps: Tensor, training: bool | None = None) -> Tensor:
        norm, bias = self.norm, self.bias if self.use_bias else None
        if training and norm.trainable:
            return ops.relu(norm(self._convolve(maps, self.kernel, bias), training=True))
        factor = norm.gamma * ops.rsqrt(norm.moving_variance + norm.epsilon)
        shift = norm.beta + ((0.0 if bias is None else bias) - norm.moving_mean) * factor
        return ops.relu(self._convolve(maps, self.kernel * factor, shift))

    def _convolve(self, maps: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        maps = ops.conv(maps, ops.cast(kernel, self.compute_dtype), 1, "same", "channels_last")
        return maps if bias is None else ops.add(maps, ops.cast(bias, self.compute_dtype))


class UpsamplingHead(keras.layers.Layer):
    """The Naive head, the PUP head and their auxiliary heads: (batch, rows, columns, width).

    Args:
        kernel_size: Of each stage's convolution.
        factors: How much each stage upsamples after its convolution.
    """

    def __init__(
        self,
        width: int,
        channels: int,
        num_classes: int,
        kernel_size: int,
        factors: Sequence[int],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.channels, self.num_classes = width, channels, num_classes
        self.kernel_size, self.factors = kernel_size, tuple(factors)
        self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        policy = {"dtype": self.dtype_policy}
        self.norm = LayerNorm(name="norm", **policy)
        self.norm.build((None, self.width))
        self.stages = [
            ConvNormReLU(
                (self.kernel_size, self.channels if index else self.width, self.channels),
                use_bias=True,
                name=f"stage_{index}",
                **policy,
            )
            for index in range(len(self.factors))
        ]
        self.classes = classifier(1, self.channels, self.num_classes, **policy)

    def call(self, grid: Tensor, training: bool | None = None) -> Tensor:
        maps = self.norm(grid)
        for stage, factor in zip(self.stages, (1, *self.factors), strict=False):
            maps = stage(upsample(maps, factor), training=training)
        # A 1x1 convolution commutes with a resize, so the last one is applied to the few logits.
        return upsample(self.classes(maps), self.factors[-1])


class Fusion(keras.layers.Layer):
    """MLA's top-down path: `count` grids, shallowest first -> as many maps of `channels`."""

    def __init__(self, count: int, width: int, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count, self.width, self.channels = count, width, channels
        self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        policy, levels = {"dtype": self.dtype_policy}, range(self.count)
        self.norms = [LayerNorm(name=f"norm_{level}", **policy) for level in levels]
        for norm in self.norms:
            norm.build((None, self.width))
        narrow, smooth = (1, self.width, self.channels), (3, self.channels, self.channels)
        self.narrowing = [ConvNormReLU(narrow, name=f"narrow_{at}", **policy) for at in levels]
        self.smoothing = [ConvNormReLU(smooth, name=f"smooth_{at}", **policy) for at in levels]

    def call(self, grids: Sequence[Tensor], training: bool | None = None) -> list[Tensor]:
        fused: list[Tensor] = []
        total = None
        for level in reversed(range(self.count)):
            narrowed = self.narrowing[level](self.norms[level](grids[level]), training=training)
            total = narrowed if total is None else total + narrowed
            fused.insert(0, self.smoothing[level](total, training=training))
        return fused


class MLAHead(keras.layers.Layer):
    """`count` fused maps of `channels` -> logits at four times their size."""

    def __init__(self, count: int, channels: int, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count, self.channels, self.num_classes = count, channels, num_classes
        self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        policy, levels, half = {"dtype": self.dtype_policy}, range(self.count), self.channels // 2
        first, second = (3, self.channels, half), (3, half, half)
        self.firsts = [ConvNormReLU(first, name=f"first_{at}", **policy) for at in levels]
        self.seconds = [ConvNormReLU(second, name=f"second_{at}", **policy) for at in levels]
        self.classes = classifier(3, self.count * half, self.num_classes, **policy)

    def call(self, fused: Sequence[Tensor], training: bool | None = None) -> Tensor:
        streams = [
            second(first(maps, training=training), training=training)
            for maps, first, second in zip(fused, self.firsts, self.seconds, strict=True)
        ]
        return self.classes(upsample(ops.concatenate(streams, -1), 4, align_corners=True))
