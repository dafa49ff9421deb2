"""ResNet with frozen batch norm, as torchvision builds it and as both DETRs use it."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    built_dense,
    copy_weights,
    register,
    weights_by_path,
)
from keras_transformers.models.presets import HasPresets

NORM_EPSILON = 1e-5
NORM_CONSTANTS = {"scale": "ones", "bias": "zeros", "mean": "zeros", "variance": "ones"}


def convolve(features: Tensor, kernel: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
    """Pads both sides equally, as PyTorch does. With a stride, "same" would not."""
    size = kernel.shape[0]
    if stride == 1:
        return ops.conv(features, kernel, 1, "same", "channels_last", dilation)
    if size == 1:
        # LiteRT's GPU miscomputes a strided 1x1 convolution in int8, and slicing is slow.
        return convolve(ops.max_pool(features, 1, stride, "valid", "channels_last"), kernel)
    return ops.conv(_padded(features, size // 2), kernel, stride, "valid", "channels_last")


def _padded(features: Tensor, by: int) -> Tensor:
    return ops.pad(features, ((0, 0), (by, by), (by, by), (0, 0)))


class FrozenNormConv(keras.layers.Layer):
    """A convolution and a batch norm that never trains, and so is folded into the kernel."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        stride: int = 1,
        dilation: int = 1,
        initializer: str = "he_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        size, channels, filters = shape
        self.kernel_shape, self.initializer = (size, size, channels, filters), initializer
        self.stride, self.dilation = stride, dilation
        self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        shape = self.kernel_shape
        self.kernel = self.add_weight(shape, self.initializer, autocast=False, name="kernel")
        self.scale, self.bias, self.mean, self.variance = (
            self.add_weight(shape[-1:], start, trainable=False, autocast=False, name=name)
            for name, start in NORM_CONSTANTS.items()
        )

    def call(self, features: Tensor) -> Tensor:
        factor = self.scale * ops.rsqrt(self.variance + NORM_EPSILON)
        kernel = ops.cast(self.kernel * factor, self.compute_dtype)
        shift = ops.cast(self.bias - self.mean * factor, self.compute_dtype)
        return ops.add(convolve(features, kernel, self.stride, self.dilation), shift)


class Unit(keras.layers.Layer):
    """A basic or a bottleneck block. The stride is on its first 3x3 convolution."""

    is_recomputable = True

    def __init__(
        self, filters: int, bottleneck: bool, stride: int, dilation: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.bottleneck = filters, bottleneck
        self.stride, self.dilation = stride, dilation
        self.outputs = 4 * filters if bottleneck else filters

    def build(self, input_shape: Shape) -> None:
        channels, filters = input_shape[-1], self.filters
        shapes = [(3, channels, filters), (3, filters, filters)]
        if self.bottleneck:
            shapes = [(1, channels, filters), (3, filters, filters), (1, filters, self.outputs)]
        self.convs = [
            FrozenNormConv(
                shape,
                self.stride if index == int(self.bottleneck) else 1,
                self.dilation if shape[0] == 3 else 1,
                # Without batch statistics, untrained branches would grow with every block.
                "zeros" if index == len(shapes) - 1 else "he_normal",
                name=f"conv_{index}",
                dtype=self.dtype_policy,
            )
            for index, shape in enumerate(shapes)
        ]
        self.shortcut = None
        if channels != self.outputs or self.stride > 1:
            self.shortcut = FrozenNormConv(
                (1, channels, self.outputs), self.stride, name="shortcut", dtype=self.dtype_policy
            )

    def call(self, features: Tensor) -> Tensor:
        branch = features
        for conv in self.convs[:-1]:
            branch = ops.relu(conv(branch))
        shortcut = features if self.shortcut is None else self.shortcut(features)
        return ops.relu(self.convs[-1](branch) + shortcut)


@register
class ResNet(HasPresets, Configured, keras.Model):
    """Images (batch, height, width, 3) -> each stage's feature map, at strides 4, 8, 16 and 32.

    Args:
        stages: The number of blocks in each stage.
        bottleneck: Whether the blocks are bottlenecks, as from ResNet-50 up.
        filters: The stem's channels, which double from the second stage on.
        dilated: DETR's DC5: the last stage dilates instead of striding.
        frozen_stages: How many stages do not train. With any, the stem does not either.
        num_classes: If given, the model gives logits, (batch, num_classes), instead.

    Example:
        >>> maps = ResNet.from_preset("resnet18")(keras.ops.zeros((1, 64, 96, 3)))
        >>> [tuple(each.shape) for each in maps[-2:]]
        [(1, 4, 6, 256), (1, 2, 3, 512)]
    """

    def __init__(
        self,
        stages: Sequence[int],
        bottleneck: bool = True,
        filters: int = 64,
        dilated: bool = False,
        frozen_stages: int = 0,
        num_classes: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"name": "resnet", **kwargs})
        self.stages = tuple(stages)
        self.bottleneck = bottleneck
        self.filters = filters
        self.dilated = dilated
        self.frozen_stages = frozen_stages
        self.num_classes = num_classes
        self.build((None, None, None, 3))

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        policy, channels = {"dtype": self.dtype_policy}, self.filters
        self.stem = FrozenNormConv((7, 3, channels), stride=2, name="stem", **policy)
        self.stem.trainable = not self.frozen_stages
        self.units: list[Unit] = []
        for stage, count in enumerate(self.stages):
            dilates = self.dilated and stage == len(self.stages) - 1
            for index in range(count):
                unit = Unit(
                    self.filters << stage,
                    self.bottleneck,
                    stride=2 if stage and not index and not dilates else 1,
                    dilation=2 if dilates and index else 1,
                    name=f"stage_{stage}_unit_{index}",
                    **policy,
                )
                unit.build((None, None, None, channels))
                unit.trainable, channels = stage >= self.frozen_stages, unit.outputs
                self.units.append(unit)
        self.head = None
        if self.num_classes:
            self.head = built_dense("head", channels, self.num_classes, **policy)

    def call(self, images: Tensor) -> Any:
        # After a ReLU, zeros pad a maximum as well as minus infinity does.
        features = _padded(ops.relu(self.stem(images)), 1)
        features = ops.max_pool(features, 3, 2, "valid", "channels_last")
        maps, units = [], iter(self.units)
        for count in self.stages:
            for _ in range(count):
                features = next(units)(features)
            maps.append(features)
        return maps if self.head is None else self.head(ops.mean(features, axis=(1, 2)))

    def compute_output_shape(self, input_shape: Shape) -> Any:
        batch, *sides, _ = input_shape
        if self.head is not None:
            return batch, self.num_classes
        shapes, stride = [], 4
        for place, unit in enumerate(self.units, start=1):
            stride *= unit.stride
            if place in itertools.accumulate(self.stages):
                shapes.append(
                    (batch, *(side and -(-side // stride) for side in sides), unit.outputs)
                )
        return shapes

    def adapted(self, image_size: Any = None, **overrides: Any) -> Self:
        """A copy with these weights. Given `num_classes`, it has a fresh head or none.

        Any `image_size` fits as it is.
        """
        copy = type(self).from_config({**self.get_config(), **overrides})
        fresh = ("head/",) if "num_classes" in overrides else ()
        copy_weights(weights_by_path(self, fresh), weights_by_path(copy, fresh))
        return copy
