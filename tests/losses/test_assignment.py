import functools

import keras
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from keras_transformers.losses import linear_assignment
from tests.helpers import compiled


@functools.cache
def solver():
    return compiled(linear_assignment)


def solve(costs, mask):
    return keras.ops.convert_to_numpy(solver()(np.float32(costs), np.asarray(mask)))


def problems(rows, columns, count=500):
    """Real costs of several scales, ties among small integers, and equal rows; with padding."""
    random = np.random.default_rng(rows * 1000 + columns)
    shape = (count, rows, columns)
    kinds = [
        random.normal(size=shape) * 10.0 ** random.integers(-3, 4, (count, 1, 1)),
        random.integers(0, 3, shape),
        random.normal(size=(count, 1, columns)) + np.zeros(shape),
        np.arange(1, rows + 1)[:, None] * random.random((count, 1, columns)),
    ]
    for costs in kinds:
        mask = random.random((count, rows)) < random.choice([0, 0.3, 0.8, 1], (count, 1))
        yield np.float32(costs), mask


@pytest.mark.parametrize("shape", [(1, 1), (6, 6), (5, 12), (9, 4), (25, 100)])
def test_total_cost_equals_scipys_on_10000_problems(shape):
    for costs, mask in problems(*shape):
        for own, is_row, columns in zip(costs, mask, solve(costs, mask), strict=True):
            best = np.float64(own[is_row])[linear_sum_assignment(own[is_row])]
            (rows,) = np.nonzero(columns >= 0)
            assert is_row[rows].all() and len(set(columns[rows])) == len(rows) == len(best)
            total = own[rows, columns[rows]].sum(dtype="float64")
            assert abs(total - best.sum()) <= 1e-6 * np.abs(own).max()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_pair_without_a_finite_cost_is_the_last_resort(bad):
    costs = [[[bad, 9, 50], [bad, 1, 90]], [[bad] * 3, [2, 1, 3]], [[bad] * 3] * 2]
    avoided, forced, hopeless = solve(costs, np.ones((3, 2), bool)).tolist()
    assert avoided == [2, 1] and forced[1] == 1 and forced[0] in (0, 2)
    assert len(set(hopeless) & {0, 1, 2}) == 2


def test_without_a_graph_and_without_rows():
    assert linear_assignment(np.zeros((2, 0, 3))).shape == (2, 0)
    found = linear_assignment(np.array([[[1, 2], [1, 5], [0, 9]]]))
    assert keras.ops.convert_to_numpy(found).tolist() == [[1, -1, 0]]
