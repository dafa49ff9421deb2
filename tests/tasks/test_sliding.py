"""Against plain loops and SciPy, with a network whose result depends on the window's place."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import zoom
from scipy.special import softmax

from keras_transformers.data.windows import Windows
from keras_transformers.tasks import sliding
from tests.helpers import assert_close, noise, normal

WINDOWS = Windows(size=(6, 8), stride=(4, 3), short_side=12, long_side=40)
GAINS = normal(6, 8, 3)


def network(images):
    return images * GAINS


def by_loops(image):
    height, width, _ = image.shape
    image = np.pad(image, ((0, max(6 - height, 0)), (0, max(8 - width, 0)), (0, 0)))
    total, coverage = np.zeros(image.shape), np.zeros(image.shape)
    tops = {min(top, len(image) - 6) for top in range(0, height + 4, 4)}
    lefts = {min(left, image.shape[1] - 8) for left in range(0, width + 3, 3)}
    for top, left in itertools.product(tops, lefts):
        window = np.s_[top : top + 6, left : left + 8]
        total[window] += network(image[window])
        coverage[window] += 1
    return (total / coverage)[:height, :width]


def resized(scores, size):
    factors = (size[0] / scores.shape[0], size[1] / scores.shape[1], 1)
    return zoom(scores, factors, order=1, mode="nearest", grid_mode=True)


@given(st.integers(1, 17), st.integers(1, 20))
def test_logits_are_averaged_over_the_windows_that_cover_them(height, width):
    image = normal(height, width, 3)
    assert_close(sliding.image_logits(network, image[None], WINDOWS)[0], by_loops(image))


def test_scales_and_flips_average_probabilities():
    windows = WINDOWS.model_copy(update={"scales": (0.25, 1.5), "flip": True})
    pixels, expected = noise(14, 21), 0
    views = [windows.view(pixels, scale).numpy() for scale in windows.scales]
    assert [view.shape[:2] for view in views] == [(6, 9), (18, 27)]
    for view in views:
        for logits in (by_loops(view), by_loops(view[:, ::-1])[:, ::-1]):
            expected += softmax(resized(logits, (14, 21)), axis=-1)
    in_graph = tf.function(lambda pixels: sliding.class_scores(network, pixels, windows))
    assert_close(in_graph(pixels)[0], expected)


@pytest.mark.parametrize("size", [(23, 31), (7, 9), (4, 20), (1, 1)])
def test_strips_give_the_best_class_of_the_resized_scores(size, monkeypatch):
    monkeypatch.setattr(sliding, "STRIP_VALUES", 700)
    scores = normal(7, 9, 5)
    found = sliding.best_classes(tf.constant(scores[None]), tf.constant(size))
    np.testing.assert_array_equal(found, resized(scores, size).argmax(-1))


def test_a_thin_strip_is_not_enlarged_without_bound():
    assert WINDOWS.scaled_size((1, 4000), 1.0).numpy().tolist() == [1, 40]
