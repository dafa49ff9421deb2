import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from keras_transformers.losses import DiceLoss, PixelCrossEntropy
from tests.helpers import normal


@pytest.mark.parametrize("ignore", [255, 0])
def test_ignored_pixels_add_nothing_and_count_only_if_asked(ignore):
    logits, masks = 3 * normal(2, 1, 3, 4), np.uint8([[[3, 1, ignore]], [[2, ignore, ignore]]])
    kept = masks != ignore
    losses = -log_softmax(logits, axis=-1)[kept][range(3), masks[kept]]
    for average_over, expected in (("labelled", losses.mean()), ("all", losses.sum() / 6)):
        loss = PixelCrossEntropy.from_config(PixelCrossEntropy(ignore, average_over).get_config())
        assert float(loss(masks, logits)) == pytest.approx(expected, rel=1e-5)
        assert float(loss(masks[..., None], logits)) == pytest.approx(expected, rel=1e-5)


def test_all_ignored_is_zero_and_an_index_that_is_no_class_is_nan():
    loss, logits = PixelCrossEntropy(), normal(1, 1, 2, 4)
    assert float(loss(np.uint8([[[255, 255]]]), logits)) == 0
    assert np.isnan(float(loss(np.uint8([[[1, 4]]]), logits)))


def test_dice_averages_over_the_classes_that_each_image_has():
    logits, masks = 3 * normal(3, 2, 2, 4), np.full((3, 2, 2), 255, "uint8")
    masks[0], masks[1, 0] = [[0, 3], [3, 255]], 1
    expected = []
    for image, label in ((0, 0), (0, 3), (1, 1)):
        kept = masks[image] != 255
        shares, true = softmax(logits[image], axis=-1)[kept, label], masks[image][kept] == label
        expected.append(1 - 2 * shares[true].sum() / (shares.sum() + true.sum()))
    assert float(DiceLoss()(masks, logits)) == pytest.approx(np.mean(expected), rel=1e-5)
    assert float(DiceLoss()(masks[2:], logits[2:])) == 0
