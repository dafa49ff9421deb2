"""The ResNet that feeds a hybrid ViT: group norm and standardised kernels, no batch norm."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformers.layers import GroupNorm
from keras_transformers.layers.base import Shape, Tensor


class NormalizedConv(keras.layers.Layer):
    """A convolution whose kernel is standardised for each output channel, then a group norm."""

    def __init__(
        self, filters: int, size: int, stride: int = 1, norm_scale: str = "ones", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride = filters, size, stride
        self.norm = GroupNorm(scale_initializer=norm_scale, name="norm", dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        shape = (self.size, self.size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, "lecun_normal", autocast=False, name="kernel")
        self.norm.build((None, None, None, self.filters))

    def call(self, features: Tensor) -> Tensor:
        centred = self.kernel - ops.mean(self.kernel, (0, 1, 2))
        kernel = centred / (ops.sqrt(ops.mean(centred * centred, (0, 1, 2))) + 1e-5)
        kernel = ops.cast(kernel, self.compute_dtype)
        stride = self.stride
        if self.size == 1 and stride > 1:
            # The same result; but LiteRT's GPU miscomputes a strided 1x1 convolution in int8.
            features, stride = features[:, ::stride, ::stride], 1
        return self.norm(ops.conv(features, kernel, stride, "same", "channels_last"))


class Bottleneck(keras.layers.Layer):
    """(batch, height, width, channels) -> (batch, height / stride, width / stride, 4 * filters)."""

    def __init__(self, filters: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.stride = filters, stride

    def build(self, input_shape: Shape) -> None:
        def conv(name: str, inputs: int, *args: Any, **options: Any) -> NormalizedConv:
            layer = NormalizedConv(*args, **options, name=name, dtype=self.dtype_policy)
            layer.build((None, None, None, inputs))
            return layer

        channels, filters = input_shape[-1], self.filters
        self.shortcut = None
        if self.stride > 1 or channels != 4 * filters:
            self.shortcut = conv("shortcut", channels, 4 * filters, 1, self.stride)
        self.reduce = conv("reduce", channels, filters, 1)
        self.spatial = conv("spatial", filters, filters, 3, self.stride)
        self.expand = conv("expand", filters, 4 * filters, 1, norm_scale="zeros")

    def call(self, features: Tensor) -> Tensor:
        branch = self.expand(ops.relu(self.spatial(ops.relu(self.reduce(features)))))
        return ops.relu(branch + (features if self.shortcut is None else self.shortcut(features)))


class HybridStem(keras.layers.Layer):
    """(batch, height, width, channels) -> a feature map, `stride` times smaller on each side.

    Args:
        stages: The number of bottlenecks in each stage.
    """

    def __init__(self, stages: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = 2 ** (len(stages) + 1)
        self.root = NormalizedConv(64, 7, 2, name="root", dtype=self.dtype_policy)
        self.units = [
            Bottleneck(
                64 * 2**stage,
                stride=2 if stage > 0 and unit == 0 else 1,
                name=f"stage_{stage}_unit_{unit}",
                dtype=self.dtype_policy,
            )
            for stage, count in enumerate(stages)
            for unit in range(count)
        ]

    def build(self, input_shape: Shape) -> None:
        self.root.build(input_shape)
        channels = self.root.filters
        for unit in self.units:
            unit.build((None, None, None, channels))
            channels = 4 * unit.filters

    def call(self, images: Tensor) -> Tensor:
        features = ops.max_pool(ops.relu(self.root(images)), 3, 2, "same", "channels_last")
        for unit in self.units:
            features = unit(features)
        return features

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = [None if side is None else -(-side // self.stride) for side in input_shape[1:3]]
        return (input_shape[0], *sides, 4 * self.units[-1].filters)
