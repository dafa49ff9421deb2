"""Published checkpoints on real data. `make parity` compares their outputs with transformers'."""

import pytest

import keras_transformers as kt

pytestmark = pytest.mark.slow


def test_vit_b16_keeps_its_score_through_both_exports(shared_data, tmp_path):
    data, model = shared_data / "imagenet-sample", kt.load("google/vit-base-patch16-224")
    assert model.evaluate(data)["top1"] == pytest.approx(0.880, abs=0.005)
    model.export(tmp_path / "served")
    assert kt.load(tmp_path / "served").evaluate(data)["top1"] == pytest.approx(0.880, abs=0.005)
    model.export(tmp_path / "vit.tflite", precision="int8")
    assert kt.load(tmp_path / "vit.tflite").evaluate(data)["top1"] >= 0.870


def test_dinov2_fine_tunes_and_exports(shared_data, tmp_path):
    data = shared_data / "clothing"
    overrides = {"training.steps": 60, "training.validations": 1, "optimizer.learning_rate": 5e-5}
    tuned = kt.train(
        "classification/vit_finetune",
        data,
        tmp_path / "run",
        start_from="facebook/dinov2-small",
        overrides=overrides,
    )
    assert tuned.export(tmp_path / "tuned.tflite", precision="float16", data=data)["top1"] > 0.85
