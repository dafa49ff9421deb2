"""Bilinear resizing of feature maps, (batch, height, width, channels), without antialiasing."""

from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Tensor


def upsample(maps: Tensor, factor: int, align_corners: bool = False) -> Tensor:
    _, height, width, _ = ops.shape(maps)
    if factor == 1:
        return maps
    if not align_corners:
        return resize(maps, factor * height, factor * width)
    # `ops.image.resize` cannot align corners.
    for axis, old in ((2, width), (1, height)):
        new = factor * old
        step = ops.cast(old - 1, "float32") / ops.cast(new - 1, "float32")
        maps = interpolate(maps, ops.cast(ops.arange(new), "float32") * step, axis)
    return maps


def resize(maps: Tensor, height: Any, width: Any) -> Tensor:
    is_static = isinstance(height, int) and isinstance(width, int)
    if not is_static and keras.version().startswith("3.15."):
        # There, `ops.image.resize` refuses a size that is known only as the graph runs.
        for axis, new in ((2, width), (1, height)):
            step = ops.cast(ops.shape(maps)[axis], "float32") / ops.cast(new, "float32")
            maps = interpolate(
                maps, (ops.cast(ops.arange(new), "float32") + 0.5) * step - 0.5, axis
            )
        return maps
    # In another dtype, Keras would also clip the result, in two more passes over it.
    floats = ops.cast(maps, "float32")
    resized = ops.image.resize(floats, (height, width), data_format="channels_last")
    return ops.cast(resized, maps.dtype)


def interpolate(maps: Tensor, places: Tensor, axis: int) -> Tensor:
    """The maps at the fractional indices `places`, (n,), of one axis. Its edges repeat."""
    last = ops.cast(ops.shape(maps)[axis] - 1, "float32")
    places = ops.clip(places, 0.0, last)
    below = ops.floor(places)
    lower, upper = (
        ops.take(maps, ops.cast(at, "int32"), axis=axis)
        for at in (below, ops.minimum(below + 1, last))
    )
    shares = ops.reshape(places - below, [-1 if each == axis else 1 for each in range(4)])
    return lower + (upper - lower) * ops.cast(shares, maps.dtype)
