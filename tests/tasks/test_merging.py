import keras
import numpy as np
import pytest

import keras_transformers as kt
from tests.helpers import COLOURS, noise, tiny_setr, tiny_vit


def scores(predictor):
    return [each["score"] for each in predictor.predict(noise(16, 16))[0]["classes"]]


@pytest.mark.parametrize("name", [pytest.param("served", marks=pytest.mark.slow), "a.tflite"])
def test_an_export_merges_as_the_model_does_when_asked(name, tmp_path):
    plain = kt.load(kt.tasks.Classification(tiny_vit(), COLOURS, 16))
    plain.export(tmp_path / name, merge_tokens=0.5)
    exported, expected = kt.load(tmp_path / name), scores(plain.configured(merge_tokens=0.5))
    assert scores(exported) == pytest.approx(expected, abs=1e-5) != scores(plain)
    assert exported.task.merge_tokens == 0.5


def test_a_segmenter_merges_in_images_of_any_size():
    plain = kt.load(kt.tasks.Segmentation(tiny_setr(), COLOURS, 16), whole=True)
    image = {"images": np.full((1, 24, 36, 3), 0.5, "float32")}
    found, exact = (
        x.runtime.network(image)["logits"] for x in (plain.configured(merge_tokens=0.3), plain)
    )
    assert found.shape == exact.shape and 0 < np.abs(found - exact).max() < 0.2 * np.ptp(exact)


def test_where_it_cannot_apply_it_is_refused(tmp_path):
    vit = kt.load(kt.tasks.Classification(tiny_vit(), COLOURS, 16))
    with pytest.raises(kt.UserError, match="merge_tokens"):
        vit.configured(merge_tokens=1)
    with pytest.raises(kt.UserError, match="not --for gpu"):
        vit.export(tmp_path / "a.tflite", device="gpu", merge_tokens=0.5)
    other = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    with pytest.raises(kt.UserError, match="has a ViT in it"):
        kt.load(kt.tasks.Classification(other, COLOURS, 16), merge_tokens=0.5)
