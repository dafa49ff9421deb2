import numpy as np
import pytest
from scipy.special import log_softmax

from keras_transformers.losses import TokenCrossEntropy
from tests.helpers import normal


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("pad_id", [0, 6])
def test_smoothing_goes_to_the_wrong_tokens_and_padding_is_left_out(smoothing, pad_id):
    logits, ids = 3 * normal(2, 3, 7), np.array([[3, 1, pad_id], [5, pad_id, pad_id]])
    shares = np.where(np.arange(7) == ids[..., None], 1 - smoothing, smoothing / 6)
    expected = -(shares * log_softmax(logits, axis=-1)).sum(axis=-1)[ids != pad_id]
    mean, total = (TokenCrossEntropy(smoothing, pad_id, reduction=r) for r in ("mean", "sum"))
    assert float(mean(ids, logits)) == pytest.approx(expected.mean(), rel=1e-5)
    assert float(total(ids, logits)) == pytest.approx(expected.sum(), rel=1e-5)


def test_nothing_but_padding_has_no_loss():
    assert float(TokenCrossEntropy(0.1)(np.zeros((2, 3), "int32"), normal(2, 3, 7))) == 0
