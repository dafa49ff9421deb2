"""The linear assignment problem, for a batch at once and inside the graph.

This is the Hungarian method by shortest augmenting paths. Each column has a price, and every
matched row holds the column that is cheapest for it at those prices. An unmatched row gets a column
along the cheapest chain of rows that each move to another, and the prices are then adjusted.
"""

import math

from keras import ops

from keras_transformers.layers.base import Tensor, gather_rows

NONE = -1
# Sums of costs must stay finite.
LARGEST_COST = 1e30


def linear_assignment(costs: Tensor, row_mask: Tensor | None = None) -> Tensor:
    """Gives each row its own column, at the least total cost.

    With more rows than columns, the rows whose omission is cheapest are left out. A pair whose
    cost is NaN or infinite is used only if there is no way around it.

    Args:
        costs: (batch, rows, columns). They are compared in float32.
        row_mask: The rows that are not padding, (batch, rows).

    Returns:
        Each row's column, or -1 if it has none: int32 (batch, rows).

    Example:
        >>> costs = keras.ops.array([[[1.0, 2.0, 9.0], [1.0, 5.0, 9.0]]])
        >>> keras.ops.convert_to_numpy(linear_assignment(costs)).tolist()
        [[1, 0]]
    """
    costs = ops.stop_gradient(ops.cast(costs, "float32"))
    batch, rows, columns = ops.shape(costs)
    row_mask = ops.ones((batch, rows), "bool") if row_mask is None else ops.cast(row_mask, "bool")
    # One more row of padding, since nothing can be chosen along an empty axis.
    row_mask = ops.pad(row_mask, ((0, 0), (0, 1)), constant_values=False)
    costs = _with_spare_columns(ops.pad(costs, ((0, 0), (0, 1), (0, 0))), row_mask)

    def has_waiting_rows(owners: Tensor, prices: Tensor) -> Tensor:
        return ops.any(_waiting_rows(owners, row_mask))

    def match_one_more(owners: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
        return _augment(costs, owners, prices, _waiting_rows(owners, row_mask))

    start = (_first_come(costs, row_mask), ops.zeros_like(costs[:, 0]))
    owners, _ = ops.while_loop(has_waiting_rows, match_one_more, start, maximum_iterations=rows)
    holds = _holdings(owners[:, :columns], rows)
    return ops.max(ops.where(holds, ops.arange(columns, dtype="int32"), NONE), axis=2, initial=NONE)


def _with_spare_columns(costs: Tensor, row_mask: Tensor) -> Tensor:
    """Finite costs, and a free column for each row too many. Other spare ones cost infinity."""
    is_usable = ops.logical_and(ops.isfinite(costs), ops.expand_dims(row_mask, 2))
    costs = ops.where(is_usable, ops.clip(costs, -LARGEST_COST, LARGEST_COST), 0.0)
    counts = ops.sum(ops.cast(row_mask, "float32"), axis=1)[:, None, None]
    # More than any choice among the usable pairs can save, and no more, to keep their precision.
    penalty = 2 * counts * ops.max(ops.abs(costs), axis=(1, 2), keepdims=True) + 1
    costs = ops.where(is_usable, costs, penalty)

    _, rows, columns = ops.shape(costs)
    spare = max(rows - columns, 0) if isinstance(rows - columns, int) else ops.relu(rows - columns)
    costs = ops.pad(costs, ((0, 0), (0, 0), (0, spare)))
    places = ops.cast(ops.arange(columns + spare), "float32")
    return ops.where(places < ops.maximum(counts, ops.cast(columns, "float32")), costs, math.inf)


def _holdings(owners: Tensor, rows: Tensor) -> Tensor:
    """Each column's row, (batch, columns) -> whether a row has a column, (batch, rows, columns)."""
    return ops.equal(ops.expand_dims(owners, 1), ops.arange(rows, dtype="int32")[:, None])


def _waiting_rows(owners: Tensor, row_mask: Tensor) -> Tensor:
    is_matched = ops.any(_holdings(owners, ops.shape(row_mask)[1]), axis=2)
    return ops.logical_and(row_mask, ops.logical_not(is_matched))


def _first_come(costs: Tensor, row_mask: Tensor) -> Tensor:
    """Each column goes to the first row that likes it best, which settles most rows at once."""
    favourites = ops.where(row_mask, ops.argmin(costs, axis=2), NONE)
    wants = _holdings(favourites, ops.shape(costs)[2])
    return ops.where(ops.any(wants, axis=2), _first(wants), NONE)


def _augment(
    costs: Tensor, owners: Tensor, prices: Tensor, waiting: Tensor
) -> tuple[Tensor, Tensor]:
    """Matches the first waiting row of each problem that has one."""
    newcomer, is_active = _first(waiting), ops.any(waiting, axis=1)
    _, rows, columns = ops.shape(costs)
    places = ops.arange(columns, dtype="int32")

    def priced(row: Tensor) -> Tensor:
        return gather_rows(costs, row) + prices

    def nearest(distances: Tensor, is_passed: Tensor) -> tuple[Tensor, Tensor]:
        column = ops.argmin(ops.where(is_passed, math.inf, distances), axis=1)
        return column, ops.where(is_active, gather_rows(owners, column), NONE)

    # Dijkstra's search over the columns. It ends at the first one that has no owner.
    def pass_column(
        distances: Tensor, sources: Tensor, is_passed: Tensor, column: Tensor, owner: Tensor
    ) -> tuple[Tensor, ...]:
        goes_on = ops.expand_dims(owner >= 0, 1)
        is_passed = is_passed | (goes_on & ops.equal(places, column[:, None]))
        moves = priced(ops.maximum(owner, 0))
        through = moves + ops.expand_dims(
            gather_rows(distances, column) - gather_rows(moves, column), 1
        )
        is_shorter = goes_on & ~is_passed & (through < distances)
        distances = ops.where(is_shorter, through, distances)
        sources = ops.where(is_shorter, column[:, None], sources)
        return distances, sources, is_passed, *nearest(distances, is_passed)

    distances, is_passed = priced(newcomer), ops.zeros_like(owners, "bool")
    search = (distances, ops.full_like(owners, NONE), is_passed, *nearest(distances, is_passed))
    distances, sources, is_passed, free_column, _ = ops.while_loop(
        lambda *state: ops.any(state[-1] >= 0), pass_column, search, maximum_iterations=rows
    )
    raised = ops.where(is_passed, gather_rows(distances, free_column)[:, None] - distances, 0.0)

    # Back along the chain, each column goes to the row that held the one before it.
    def hand_over(new_owners: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
        source = ops.where(column >= 0, gather_rows(sources, ops.maximum(column, 0)), NONE)
        row = ops.where(source >= 0, gather_rows(owners, ops.maximum(source, 0)), newcomer)
        return ops.where(ops.equal(places, column[:, None]), row[:, None], new_owners), source

    chain = (owners, ops.where(is_active, free_column, NONE))
    new_owners, _ = ops.while_loop(
        lambda _, column: ops.any(column >= 0), hand_over, chain, maximum_iterations=rows
    )
    return new_owners, prices + raised


def _first(is_true: Tensor) -> Tensor:
    return ops.argmax(ops.cast(is_true, "int32"), axis=-1)
