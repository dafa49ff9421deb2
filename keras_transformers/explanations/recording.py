"""Listens to the attention layers of any model, which needs no code of its own for that."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_transformers.errors import UserError
from keras_transformers.layers import (
    MultiHeadAttention,
    MultiScaleDeformableAttention,
    PositionalEncoding,
)
from keras_transformers.layers.base import Tensor, all_layers, overridden

ATTENTIONS = (MultiHeadAttention, MultiScaleDeformableAttention, keras.layers.MultiHeadAttention)
# The last of these before an attention gives the rows and columns that its tokens came from.
GRID_MAKERS = (keras.layers.Conv2D, PositionalEncoding)
MOST_CLASS_AND_REGISTER_TOKENS = 8


@dataclasses.dataclass(frozen=True)
class Grid:
    """`extent` is the (height, width) in pixels that the cells cover, if they are patches."""

    rows: int
    columns: int
    extent: tuple[int, int] | None = None

    def cells_of(self, values: np.ndarray) -> np.ndarray:
        """(..., tokens) -> (..., rows, columns), without the tokens that come before the cells."""
        cells = values[..., values.shape[-1] - self.rows * self.columns :]
        return cells.reshape(*values.shape[:-1], self.rows, self.columns)

    def to_pixels(self, cells: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """(rows, columns) -> the same over the model's input, (height, width)."""
        spread = Image.fromarray(cells).resize(
            (self.extent or size)[::-1], Image.Resampling.BILINEAR
        )
        return np.asarray(spread.crop((0, 0, *size[::-1])))

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """float32 (height, width) -> each cell's mean, (rows, columns)."""
        height, width = self.extent or pixels.shape
        covered = Image.fromarray(pixels).crop((0, 0, width, height))
        return np.asarray(covered.resize((self.columns, self.rows), Image.Resampling.BOX))


@dataclasses.dataclass(frozen=True)
class Attention:
    """One call of one layer, on the first example of its batch.

    Attributes:
        weights: (heads, queries, keys); if it samples, (heads, queries, levels, points).
        points: If it samples: x and y as shares of the unpadded image, (*weights.shape, 2).
    """

    weights: np.ndarray
    points: np.ndarray | None
    last_grid: Grid | None

    @property
    def grid(self) -> Grid:
        grid, keys = self.last_grid, self.weights.shape[-1]
        if not (grid and 0 <= keys - grid.rows * grid.columns <= MOST_CLASS_AND_REGISTER_TOKENS):
            raise UserError(
                f"Cannot place an attention's {keys} keys on the image. They must be the cells of "
                "the last Conv2D, PatchEmbedding or 2-D PositionalEncoding before it."
            )
        return grid


@contextlib.contextmanager
def listening(model: keras.Model, on_attention: Callable[[Attention], object]) -> Iterator[None]:
    """While it lasts, `model` must be run eagerly. Nothing is kept that the listener does not."""
    layers, last_grid = all_layers(model), None
    if not (attentions := [x for x in layers if isinstance(x, ATTENTIONS)]):
        raise UserError(
            f"{model.name} has no attention to show: none of its layers is a MultiHeadAttention, "
            "this library's or Keras's, or a MultiScaleDeformableAttention."
        )

    def note_grid(
        layer: keras.Layer, call: Callable, inputs: Tensor, *args: Any, **more: Any
    ) -> Any:
        nonlocal last_grid
        outputs = call(inputs, *args, **more)
        is_known = last_grid and outputs.shape[1:3] == (last_grid.rows, last_grid.columns)
        if len(outputs.shape) == 4 and not is_known:
            last_grid = _grid(layer, inputs, outputs)
        return outputs

    def note_attention(layer: keras.Layer, call: Callable, *args: Any, **options: Any) -> Any:
        results = call(*args, **options | {"return_attention_scores": True})
        weights, *points = (np.asarray(each[0], "float32") for each in results[1:])
        if points:
            on_attention(
                _sampled(weights, points[0], layer.num_levels, options.get("valid_shares"))
            )
        else:
            on_attention(Attention(weights, None, last_grid))
        return results if options.get("return_attention_scores") else results[0]

    grid_makers = [x for x in layers if isinstance(x, GRID_MAKERS)]
    with overridden(grid_makers, "call", note_grid), overridden(attentions, "call", note_attention):
        yield


def _grid(layer: keras.Layer, inputs: Tensor, outputs: Tensor) -> Grid:
    _, rows, columns, _ = outputs.shape
    if isinstance(layer, keras.layers.Conv2D) and inputs.shape[-1] == 3:
        return Grid(rows, columns, (rows * layer.strides[0], columns * layer.strides[1]))
    return Grid(rows, columns)


def _sampled(weights: np.ndarray, points: np.ndarray, levels: int, valid: Tensor) -> Attention:
    """From the layer's (queries, heads, levels * points), and its points on the padded maps."""
    shape = (*weights.shape[:2], levels, -1)
    points = points.reshape(*shape, 2) / (1 if valid is None else np.asarray(valid)[0, :, None])
    return Attention(weights.reshape(shape).swapaxes(0, 1), points.swapaxes(0, 1), None)
