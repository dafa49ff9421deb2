"""Training batches that follow a plan: a table of what each holds, which only the seed decides.

Nothing is read to make the plan. So a run can resume at any step, and each worker loads only its
own rows of a batch that is the same however many workers there are.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformers.data.examples import ImageExamples
from keras_transformers.data.tuning import untuned

type Loader = Callable[[tf.data.Dataset], tf.data.Dataset]
"""Pairs of a table, (rows, columns), and a count -> batches of each one's first `count` rows."""

# Python plans a pass at a time, and is then out of the pipeline's way.
PLAN_TYPES = [tf.int32, tf.int64]


@dataclasses.dataclass(frozen=True)
class PlannedBatches:
    """A batch is complete when enough examples of one group have come up.

    Attributes:
        draw: One pass as integers, (examples, columns): an example's group, and what `load` needs.
        sizes: The batch size of each group.
        per_pass: About how many batches a pass has.
        exact_count: That, for `one_pass`, if it is the same in every pass.
    """

    draw: Callable[[np.random.Generator], np.ndarray]
    sizes: Sequence[int]
    load: Loader
    seed: int
    per_pass: float
    exact_count: int | None = None

    def one_pass(self) -> tf.data.Dataset:
        """Every example once, in another order each time that it is iterated."""
        passes = itertools.count()

        def plan() -> list[np.ndarray]:
            table = self._drawn(next(passes))
            full, left = self._cut(table)
            return _joined(table, [*full, *(rows for rows in left if len(rows))])

        plans = tf.data.Dataset.range(1).map(lambda _: tf.numpy_function(plan, [], PLAN_TYPES))
        batches = self.load(plans.flat_map(_tables))
        if self.exact_count is not None:
            batches = batches.apply(tf.data.experimental.assert_cardinality(self.exact_count))
        return untuned(batches.prefetch(2))

    def endless(self, start: int = 0, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """One worker's share of each full batch from number `start` on. A share may be empty."""

        def plan(number: int, waiting: np.ndarray, skip: int) -> list[Any]:
            table = self._drawn(number)
            table = np.concatenate([waiting, table]) if len(waiting) else table
            full, left = self._cut(table)
            own = _joined(table, full[skip:], worker, workers)
            return [*own, table[np.concatenate(left)], np.int64(max(skip - len(full), 0))]

        def next_plan(state: tuple, number: tf.Tensor) -> tuple[tuple, tuple]:
            types = [*PLAN_TYPES, tf.int32, tf.int64]
            *own, waiting, skip = tf.numpy_function(plan, [number, *state], types)
            return (waiting, skip), tuple(own)

        first = tf.zeros((0, 0), tf.int32), tf.constant(start, tf.int64)
        batches = self.load(tf.data.Dataset.counter().scan(first, next_plan).flat_map(_tables))
        if len(set(self.sizes)) == 1 and self.sizes[0] % workers == 0:
            rows = self.sizes[0] // workers
            batches = batches.map(lambda *batch: with_row_count(batch, rows))
        return batches

    def mapped(self, function: Callable[..., Any]) -> PlannedBatches:
        return dataclasses.replace(self, load=lambda tables: self.load(tables).map(function))

    def _drawn(self, number: int) -> np.ndarray:
        return self.draw(np.random.default_rng([self.seed, number])).astype("int32", copy=False)

    def _cut(self, table: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The rows of each full batch, in the order that they fill; and each group's others."""
        full: list[np.ndarray] = []
        left = []
        for group, size in enumerate(self.sizes):
            rows = np.flatnonzero(table[:, 0] == group)
            used = len(rows) // size * size
            full.extend(rows[:used].reshape(-1, size))
            left.append(rows[used:])
        return sorted(full, key=lambda rows: rows[-1]), left


def _joined(
    table: np.ndarray, batches: list[np.ndarray], worker: int = 0, workers: int = 1
) -> list[np.ndarray]:
    """A worker's rows of all the batches; and each one's start, end and count, (batches, 3)."""
    shares = [np.array_split(rows, workers)[worker] for rows in batches]
    # An empty share is cut from a batch of one, which gives it its shape.
    loaded = [own if len(own) else rows[:1] for own, rows in zip(shares, batches, strict=True)]
    edges = np.cumsum([0, *map(len, loaded)])
    spans = np.c_[edges[:-1], edges[1:], [*map(len, shares)]].astype("int64")
    return [table[np.concatenate(loaded)] if loaded else table[:0], spans]


def _tables(table: tf.Tensor, spans: tf.Tensor) -> tf.data.Dataset:
    table = tf.ensure_shape(table, (None, None))
    each = tf.data.Dataset.from_tensor_slices(tf.ensure_shape(spans, (None, 3)))
    return each.map(lambda span: (table[span[0] : span[1]], span[2]))


def with_row_count(batch: Any, count: int) -> Any:
    """The same tensors, with the length of their first axis known when they are traced."""
    return tf.nest.map_structure(lambda x: tf.ensure_shape(x, (count, *x.shape[1:])), batch)


def by_example(load: Callable[[tf.Tensor], Any]) -> Loader:
    """`load` makes one example from its row of the table."""

    def size(count: tf.Tensor) -> tf.Tensor:
        return tf.maximum(count, 1)

    def batches(tables: tf.data.Dataset) -> tf.data.Dataset:
        rows = tables.map(lambda table, count: (table, tf.fill([size(count)], count))).unbatch()
        loaded = rows.map(lambda row, count: (load(row), count), tf.data.AUTOTUNE)
        # A batch's examples follow each other, so its size is enough to tell where it ends.
        grouped = loaded.group_by_window(
            lambda _, count: count, lambda count, own: own.batch(size(count)), window_size_func=size
        )
        return grouped.map(
            lambda batch, counts: tf.nest.map_structure(lambda x: x[: counts[0]], batch)
        )

    return batches


def seeded_batches(
    examples: ImageExamples, load: Callable[[tf.Tensor, tf.Tensor], Any], size: int, seed: int
) -> PlannedBatches:
    """For examples of one shape, which `load` makes from a row and a seed, (2,)."""

    def draw(random: np.random.Generator) -> np.ndarray:
        rows = examples.shuffled(random)
        return np.c_[np.zeros_like(rows), rows, random.integers(2**31, size=(len(rows), 2))]

    loader = by_example(lambda row: load(row[1], tf.stack([row[2], row[3]])))
    return PlannedBatches(
        draw, [size], loader, seed, len(examples) / size, -(-len(examples) // size)
    )
