"""Multi-scale deformable attention: equation 3 of the Deformable DETR paper."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, built_dense, register
from keras_transformers.layers.rows import by_rows
from keras_transformers.layers.sampling import by_point, sample


@register
class MultiScaleDeformableAttention(Configured):
    """Each query reads a few points near its reference in every feature map.

    Args:
        num_heads: Number of heads.
        num_levels: Number of feature maps.
        num_points: Points that a head reads in each map.

    Example:
        >>> queries, cells = keras.random.normal((2, 5, 32)), keras.random.normal((2, 60, 32))
        >>> attention = MultiScaleDeformableAttention(num_heads=4, num_levels=2)
        >>> places, shapes = keras.random.uniform((2, 5, 2)), keras.ops.array([[6, 8], [3, 4]])
        >>> tuple(attention(queries, cells, references=places, level_shapes=shapes).shape)
        (2, 5, 32)
    """

    def __init__(
        self, num_heads: int = 8, num_levels: int = 4, num_points: int = 4, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if min(num_heads, num_levels, num_points) < 1:
            raise ValueError("`num_heads`, `num_levels` and `num_points` must be at least 1.")
        self.num_heads = num_heads
        self.num_levels = num_levels
        self.num_points = num_points
        self.supports_masking = True
        # A half float cannot tell the cells of a large map apart.
        self.autocast = False

    def build(self, query_shape: Shape, value_shape: Shape | None = None) -> None:
        width, samples = query_shape[-1], self.num_heads * self.num_levels * self.num_points
        if width % self.num_heads:
            raise ValueError(f"A width of {width} does not divide into {self.num_heads} heads.")
        dense = functools.partial(built_dense, dtype=self.dtype_policy)
        self.value_dense = dense("value", (value_shape or query_shape)[-1], width)
        # An axis each, so that neither has to be picked out of interleaved pairs.
        self.offset_denses = [
            dense(
                name, width, samples, kernel_initializer="zeros", bias_initializer=_Star(self, at)
            )
            for at, name in enumerate(("offsets_x", "offsets_y"))
        ]
        self.weight_dense = dense("weights", width, samples, kernel_initializer="zeros")
        self.output_dense = dense("output", width, width)

    def call(
        self,
        query: Tensor,
        value: Tensor | None = None,
        *,
        references: Tensor,
        level_shapes: Tensor,
        valid_shares: Tensor | None = None,
        query_positions: Tensor | None = None,
        key_positions: Tensor | None = None,
        return_attention_scores: bool = False,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        """(batch, queries, width) -> (batch, queries, width).

        Args:
            query: (batch, queries, width).
            value: The maps row by row, one after another: (batch, cells, value_width). Defaults
                to `query`.
            references: Points (x, y), (batch, queries, 2); or boxes (centre x, centre y, width,
                height), which scale the offsets. From 0 to 1 over the image without its padding.
            level_shapes: Each map's rows and columns, (levels, 2). If they do not add up to the
                cells, the result is an error or NaN.
            valid_shares: The share of each map's width and height that is not padding, (batch,
                levels, 2).
            query_positions: Added to `query`.
            key_positions: Has no effect, since there are no keys; a block passes it.
            return_attention_scores: Also return the weights, (batch, queries, heads, levels *
                points), and their points, (..., 2): x and y from 0 to 1 over the padded map.
            query_mask, value_mask: Padding masks, (batch, length). Padded cells read as zeros.
        """
        if value is None:
            value, value_mask = query, query_mask if value_mask is None else value_mask
        self._check(references, level_shapes)
        level_shapes = ops.cast(level_shapes, "int32")
        query = ops.cast(query, self.compute_dtype)
        if query_positions is not None:
            query = query + ops.cast(query_positions, self.compute_dtype)
        values = by_rows(self.value_dense, value)
        if value_mask is not None:
            values = values * ops.expand_dims(ops.cast(value_mask, values.dtype), -1)

        batch, queries, width = ops.shape(query)
        # A graph cannot raise an error on every backend, and must not read the wrong cells.
        fits = ops.equal(ops.sum(level_shapes[:, 0] * level_shapes[:, 1]), ops.shape(value)[1])
        sides = ops.where(fits, ops.cast(level_shapes, "float32"), math.nan)
        x, y = (self._places(query, references, sides, valid_shares, axis) for axis in (0, 1))
        weights = keras.activations.softmax(self._by_head(self.weight_dense, query))
        values = ops.reshape(values, (batch, -1, self.num_heads, width // self.num_heads))
        sampled = sample(values, level_shapes, x, y, weights)
        outputs = by_rows(self.output_dense, ops.reshape(sampled, (batch, queries, width)))
        if not return_attention_scores:
            return outputs
        columns, rows = (by_point(sides[:, axis], x.shape[-1]) for axis in (1, 0))
        return outputs, weights, ops.stack([(x + 0.5) / columns, (y + 0.5) / rows], axis=-1)

    def _by_head(self, dense: keras.layers.Dense, query: Tensor) -> Tensor:
        shape = (*ops.shape(query)[:2], self.num_heads, self.num_levels * self.num_points)
        return ops.reshape(ops.cast(by_rows(dense, query), "float32"), shape)

    def _places(
        self, query: Tensor, references: Tensor, sides: Tensor, shares: Tensor | None, axis: int
    ) -> Tensor:
        """Along x (0) or y (1), as `sample` takes them."""
        offsets = self._by_head(self.offset_denses[axis], query)
        extents = ops.reshape(sides[:, 1 - axis], (1, 1, 1, self.num_levels))
        if shares is not None:
            own = ops.cast(shares[..., axis : axis + 1], "float32")
            extents = extents * ops.reshape(own, (-1, 1, 1, self.num_levels))
        extents = by_point(extents, offsets.shape[-1])

        def in_cells(at: int) -> Tensor:
            return ops.expand_dims(ops.cast(references[..., at : at + 1], "float32"), 2) * extents

        if references.shape[-1] == 4:
            offsets = offsets * (in_cells(axis + 2) / (2 * self.num_points))
        return offsets + (in_cells(axis) - 0.5)

    def _check(self, references: Tensor, level_shapes: Tensor) -> None:
        if len(references.shape) != 3 or references.shape[-1] not in (2, 4):
            raise ValueError(
                f"`references` must be (batch, queries, 2 or 4); got {tuple(references.shape)}."
            )
        if tuple(level_shapes.shape) != (self.num_levels, 2):
            raise ValueError(
                f"`level_shapes` must be ({self.num_levels}, 2); got {tuple(level_shapes.shape)}."
            )

    def compute_output_spec(self, query: Tensor, value: Tensor | None = None, **kwargs: Any) -> Any:
        outputs = keras.KerasTensor(query.shape, self.compute_dtype)
        if not kwargs.get("return_attention_scores"):
            return outputs
        shape = (*query.shape[:2], self.num_heads, self.num_levels * self.num_points)
        return outputs, keras.KerasTensor(shape), keras.KerasTensor((*shape, 2))


class _Star(keras.initializers.Initializer):
    """Each head looks in a direction of its own, and its points lie 1, 2, ... cells along it."""

    def __init__(self, layer: MultiScaleDeformableAttention, axis: int) -> None:
        angles = np.arange(layer.num_heads) * 2 * np.pi / layer.num_heads
        directions = np.stack([np.cos(angles), np.sin(angles)])
        steps = np.tile(np.arange(1, layer.num_points + 1), layer.num_levels)
        self._offsets = np.outer(directions[axis] / np.abs(directions).max(axis=0), steps)

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        return ops.cast(self._offsets.reshape(shape), dtype or "float32")
