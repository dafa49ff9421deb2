import numpy as np
import pytest
import tensorflow as tf

from keras_transformers.layers.sampling import sample, sample_by_gathers
from keras_transformers.tasks import fast_sampling
from keras_transformers.tasks.fast_sampling import fastest_sampling, sample_by_product
from tests.helpers import assert_close, sampling_problem


def results(sampler, values, shapes, *points):
    with tf.GradientTape() as tape:
        tape.watch((values, points))
        sums = sampler(values, shapes, *points)
        loss = tf.reduce_sum(tf.sin(sums))
    return [sums, *tape.gradient(loss, (values, *points))]


def fastest(*arguments):
    with fastest_sampling():
        return sample(*arguments)


@pytest.mark.parametrize(("sampler", "xla"), [(sample_by_product, False), (fastest, True)])
def test_sums_and_gradients_equal_the_portable_forms(sampler, xla):
    problem = [*map(tf.constant, sampling_problem())]
    found = tf.function(lambda *x: results(sampler, *x), jit_compile=xla)(*problem)
    for own, expected in zip(found, results(sample_by_gathers, *problem), strict=True):
        assert_close(own, expected)


def test_points_that_are_not_numbers_read_no_memory_outside_the_maps():
    values, shapes, x, y, weights = sampling_problem()
    x[0, 0], y[0, 1] = np.nan, np.inf
    sums = sample_by_product(*map(tf.constant, (values, shapes, x, y, weights))).numpy()
    assert np.isnan(sums[0, :2]).all() and np.isfinite(sums[1]).all()


@pytest.mark.parametrize("name", ["sample_in_one_loop", "sample_in_runs"])
def test_the_forms_for_exports_equal_the_portable_one(name, monkeypatch):
    # Seven queries a run, of thirty.
    monkeypatch.setattr(fast_sampling, "CELLS_AT_ONCE", 7 * 12)
    problem = [*map(tf.constant, sampling_problem())]
    assert_close(getattr(fast_sampling, name)(*problem), sample_by_gathers(*problem))
