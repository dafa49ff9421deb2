"""tests/checkpoints and `make parity` compare every term with transformers'."""

import itertools

import keras
import numpy as np
import pytest
from scipy.special import log_softmax

from keras_transformers.losses import HungarianMatcher, MatchingLoss, generalized_iou
from tests.helpers import gradients, normal, numpy

either_class_loss = pytest.mark.parametrize("class_loss", ["softmax", "focal"])


def boxes(*shape, seed):
    return np.float32(np.random.default_rng(seed).uniform(0.1, 0.6, (*shape, 4)))


def example(counts, queries=4, rows=5):
    labels = np.where(np.arange(rows) < np.array(counts)[:, None], np.arange(rows) % 2, -1)
    objects = np.concatenate([boxes(len(counts), rows, seed=0), labels[..., None]], -1)
    found = [boxes(len(counts), queries, seed=1), normal(len(counts), queries, 3)]
    return np.float32(objects), np.concatenate(found, -1)


def test_giou_equals_counting_pixels():
    random = np.random.default_rng(0)
    corners = np.sort(random.permuted(np.tile(np.arange(12), (40, 2, 1)), axis=2)[..., :2])
    grids = np.zeros((40, 12, 12), bool)
    for grid, ((x0, x1), (y0, y1)) in zip(grids, corners, strict=True):
        grid[y0:y1, x0:x1] = True
    expected = []
    for first, second in zip(grids[:20], grids[20:], strict=True):
        union, hull = (first | second).sum(), np.prod(np.ptp(np.nonzero(first | second), 1) + 1)
        expected.append((first & second).sum() / union - (hull - union) / hull)
    flat = np.float32(corners.transpose(0, 2, 1).reshape(40, 4))
    assert numpy(generalized_iou(flat[:20], flat[20:])) == pytest.approx(expected, abs=1e-6)


@either_class_loss
def test_no_other_matching_costs_less(class_loss):
    (objects, predictions), matcher = example([3]), HungarianMatcher(class_loss)
    costs = numpy(matcher.costs(objects, predictions))[0]
    best = min(itertools.permutations(range(4), 3), key=lambda order: costs[range(3), order].sum())
    assert numpy(matcher(objects, predictions)).tolist() == [[*best, -1, -1]]


@either_class_loss
def test_order_and_padding_do_not_matter(class_loss):
    (objects, predictions), loss = example([3, 0, 1]), MatchingLoss(class_loss)
    expected = float(loss(objects, predictions))
    zero_padded = np.pad(objects[:, ::-1], ((0, 0), (2, 1), (0, 0)))
    assert float(loss(zero_padded, predictions[:, ::-1])) == pytest.approx(expected)


def test_layers_are_matched_anew_and_added():
    objects, predictions = example([3, 1])
    layers, once = np.stack([predictions[:, ::-1], predictions], 1), MatchingLoss(auxiliary=False)
    assert float(once(objects, layers)) == pytest.approx(float(once(objects, predictions)))
    assert float(MatchingLoss()(objects, layers)) == pytest.approx(2 * float(once(objects, layers)))


@pytest.mark.parametrize("rows", [0, 5])
def test_an_empty_batch_teaches_no_object(rows):
    objects, predictions = example([0, 0], queries=20, rows=rows)
    expected = -log_softmax(predictions[..., 4:], -1)[..., -1].mean()
    assert float(MatchingLoss()(objects, predictions)) == pytest.approx(expected)


@either_class_loss
@pytest.mark.parametrize("counts", [[0, 0], [5, 2]], ids=["no objects", "more than queries"])
def test_gradients_are_finite(class_loss, counts):
    (objects, predictions), loss = example(counts), MatchingLoss(class_loss)
    predictions[0, 0] = [0.5, 0.5, 0, 0, 200, -200, 0]
    (found,) = gradients(keras.layers.Identity(), lambda x: loss(objects, x), [predictions])
    assert np.isfinite(numpy(found)).all() and numpy(found).any()


@either_class_loss
def test_nan_and_unknown_labels_show_in_the_loss(class_loss):
    (objects, predictions), loss = example([2]), MatchingLoss(class_loss)
    assert np.isnan(float(loss(objects, predictions * np.nan)))
    objects[0, 0, 4] = 3
    assert np.isnan(float(loss(objects, predictions)))


@pytest.mark.parametrize("xla", [False, True])
def test_anyones_model_fits_and_is_saved_with_its_loss(xla, tmp_path):
    objects, _ = example([2, 0, 3, 1])
    model = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(4 * 7), keras.layers.Reshape((4, 7))]
    )
    loss = MatchingLoss("focal", matcher=HungarianMatcher("focal", l1_weight=3.0))
    model.compile(keras.optimizers.Adam(0.03), loss, jit_compile=xla)
    losses = model.fit(np.eye(4), objects, epochs=60, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    model.save(tmp_path / "own.keras")
    assert keras.saving.load_model(tmp_path / "own.keras").loss.get_config() == loss.get_config()
