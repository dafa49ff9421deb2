import keras
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_transformers.losses import SmoothedCrossEntropy
from tests.helpers import assert_close, normal


@given(st.integers(2, 9), st.floats(0, 0.5), st.integers(0, 99))
def test_indices_and_shares_give_kerass_loss(classes, smoothing, seed):
    logits, indices = (
        normal(4, classes, seed=seed),
        np.random.default_rng(seed).integers(0, classes, 4),
    )
    shares = np.eye(classes, dtype="float32")[indices]
    theirs = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
    ours = SmoothedCrossEntropy.from_config(SmoothedCrossEntropy(smoothing).get_config())
    for targets in (indices, indices[:, None], shares):
        assert_close(ours(targets, logits), theirs(shares, logits))
    mixed = (shares + shares[::-1]) / 2
    assert_close(ours(mixed, logits), theirs(mixed, logits))


def test_an_index_that_is_no_class_gives_nan():
    losses = SmoothedCrossEntropy(reduction=None)(np.array([-1, 2, 3]), normal(3, 3))
    assert np.isnan(losses).tolist() == [True, False, True]
