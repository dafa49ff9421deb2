"""Resizing a learned grid of positions, in each reference implementation's convention.

The conventions give different numbers, and `ops.image.resize` offers only some of them and not
alike on every backend. A resize is linear, so here it is one matrix product for each axis.
"""

from typing import Any

import numpy as np
from keras import ops

from keras_transformers.layers.base import Tensor

RESIZE_METHODS = (
    "bilinear_aligned",  # the ViT paper's code: corners aligned
    "bilinear",  # SETR
    "bicubic",  # Hugging Face transformers
    "bicubic_antialiased",  # timm
)


def resize_grid(grid: Tensor, rows: Any, columns: Any, method: str) -> Tensor:
    """(old_rows, old_columns, width) -> (rows, columns, width), in float32."""
    old_rows, old_columns, width = grid.shape
    grid = ops.cast(grid, "float32")
    for old, new, other in ((old_rows, rows, old_columns), (old_columns, columns, rows)):
        if not (isinstance(new, int) and new == old):
            resized = ops.matmul(_weights(old, new, method), ops.reshape(grid, (old, -1)))
            grid = ops.reshape(resized, (new, other, width))
        grid = ops.transpose(grid, (1, 0, 2))
    return grid


def _weights(old: int, new: Any, method: str) -> Tensor:
    """How much each old cell gives to each new one, (new, old)."""
    cells = ops.expand_dims(ops.cast(ops.arange(new), "float32"), 1)
    count = ops.cast(new, "float32")
    if method == "bilinear_aligned":
        centres = cells * ((old - 1) / ops.maximum(count - 1, 1))
    else:
        centres = (cells + 0.5) * (old / count) - 0.5

    if method == "bicubic_antialiased":
        distances = ops.abs(centres - np.arange(old, dtype="float32"))
        weights = _cubic(distances / ops.maximum(old / count, 1), sharpness=-0.5)
        return weights / ops.sum(weights, axis=1, keepdims=True)

    # Taps that fall outside the grid repeat its edge.
    taps = np.arange(-2, old + 2)
    tap_to_cell = np.eye(old, dtype="float32")[taps.clip(0, old - 1)]
    distances = ops.abs(centres - taps.astype("float32"))
    weights = _cubic(distances, sharpness=-0.75) if method == "bicubic" else ops.relu(1 - distances)
    return ops.matmul(weights, tap_to_cell)


def _cubic(distance: Tensor, sharpness: float) -> Tensor:
    """Keys's cubic convolution kernel."""
    inner = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    outer = sharpness * (((distance - 5) * distance + 8) * distance - 4)
    return ops.where(distance <= 1, inner, ops.where(distance < 2, outer, 0.0))
