"""Weighted bilinear sampling from several feature maps, the core of deformable attention.

`sample_by_gathers` runs everywhere. Where a target has a much faster form, `sampled_by` puts that
in its place.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from keras import ops

from keras_transformers.layers.base import Tensor

type Sampler = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def by_point(by_level: Tensor, points: int) -> Tensor:
    """(..., levels) -> (..., points), where each level has an equal run of the points."""
    levels = by_level.shape[-1]
    return ops.take(by_level, [at * levels // points for at in range(points)], axis=-1)


def corners(
    level_shapes: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The four cells around each point: their rows in the flattened values, and their weights.

    Takes `sample`'s arguments, and every result has the shape of `x`.
    """
    batch, _, heads, points = ops.shape(x)
    sizes = level_shapes[:, 0] * level_shapes[:, 1]
    # With four axes, since LiteRT's GPU miscomputes integers with fewer.
    heights, widths, starts = (
        ops.reshape(by_point(each, points), (1, 1, 1, points))
        for each in (level_shapes[:, 0], level_shapes[:, 1], ops.cumsum(sizes) - sizes)
    )
    examples = ops.reshape(ops.arange(batch, dtype="int32"), (-1, 1, 1, 1)) * ops.sum(sizes)
    head = ops.reshape(ops.arange(heads, dtype="int32"), (1, 1, heads, 1))
    origins = (examples + starts) * heads + head
    columns = [(cell * heads, share) for cell, share in _neighbours(x, widths)]
    rows = [
        (cell * (widths * heads) + origins, share * weights)
        for cell, share in _neighbours(y, heights)
    ]
    return [(row + column, above * beside) for row, above in rows for column, beside in columns]


def _neighbours(places: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two cells along one axis and their shares. One outside the map has no share."""
    before = ops.stop_gradient(ops.floor(places))
    last = ops.cast(lengths - 1, "float32")
    neighbours = []
    for cell, share in ((before, 1 - (places - before)), (before + 1, places - before)):
        # Clamped again as an integer, because NaN passes through the first clamp.
        inside = ops.minimum(ops.maximum(cell, 0.0), last)
        index = ops.maximum(ops.cast(inside, "int32"), 0)
        neighbours.append((index, share * ops.cast(ops.equal(inside, cell), "float32")))
    return neighbours


def sample_by_gathers(
    values: Tensor, level_shapes: Tensor, x: Tensor, y: Tensor, weights: Tensor
) -> Tensor:
    batch, queries, heads, points = ops.shape(x)
    width = values.shape[-1]
    table, total = ops.reshape(values, (-1, width)), 0
    for rows, shares in corners(level_shapes, x, y, weights):
        # LiteRT's GPU gathers only by a flat list.
        cells = ops.take(table, ops.reshape(rows, (-1,)), axis=0)
        cells = ops.reshape(cells, (batch, queries * heads, points, width))
        shares = ops.reshape(ops.cast(shares, values.dtype), (batch, queries * heads, 1, points))
        total = total + ops.matmul(shares, cells)
    return ops.reshape(total, (batch, queries, heads, width))


_SAMPLER: contextvars.ContextVar[Sampler] = contextvars.ContextVar(
    "sampler", default=sample_by_gathers
)


def sample(values: Tensor, level_shapes: Tensor, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of each query's and head's points, (batch, queries, heads, head_dim).

    Args:
        values: The maps row by row, one after another: (batch, cells, heads, head_dim).
        level_shapes: Each map's rows and columns, int32 (levels, 2).
        x, y: In cells from the centre of the map's first cell, float32 (batch, queries, heads,
            levels * points). Outside a map there are zeros.
        weights: Shaped as `x`.
    """
    return _SAMPLER.get()(values, level_shapes, x, y, weights)


@contextlib.contextmanager
def sampled_by(sampler: Sampler) -> Iterator[None]:
    with _SAMPLER.set(sampler):
        yield
