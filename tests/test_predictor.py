import json
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import keras_transformers as kt
from tests.helpers import encode, noise, tiny_vit

KINDS = ["run", "saved-model", "litert"]


@pytest.fixture(scope="module")
def predictors(run_folder, exports):
    return {kind: kt.load(path) for kind, path in {"run": run_folder, **exports}.items()}


def scores(results):
    return np.array([[entry["score"] for entry in result["classes"]] for result in results])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_predicts_evaluates_and_benchmarks(
    predictors, colours, kind, monkeypatch
):
    results = predictors[kind].predict(colours / "validation")
    assert [r["classes"][0]["label"] for r in results] == [
        r["input"].split("/")[-2] for r in results
    ]
    expected = predictors["run"].predict(colours / "validation")
    np.testing.assert_allclose(scores(results), scores(expected), atol=1e-5)
    assert predictors[kind].evaluate(colours) == {"top1": 1, "top5": 1, "examples": 15}
    monkeypatch.setattr("keras_transformers.benchmark.SECONDS", 0)
    timing = predictors[kind].benchmark(3)
    assert timing["inputs_per_second"] == pytest.approx(3000 / timing["median_ms"])


def test_every_form_of_input_gives_the_same_result(predictors, tmp_path):
    pixels, path = noise(21, 30), tmp_path / "holiday [1] é.png"
    path.write_bytes(encode(pixels))
    exif = Image.Exif()
    exif[0x0112] = 8
    (tmp_path / "turned").write_bytes(encode(np.rot90(pixels, -1), exif=exif))
    forms = [path, str(path), str(tmp_path / "*.png"), path.read_bytes(), pixels]
    with Image.open(tmp_path / "turned") as turned:
        found = scores(predictors["run"].predict([*forms, turned]))
    singles = [scores(predictors["run"].predict(form))[0] for form in (*forms, pixels[None])]
    np.testing.assert_allclose([*found, *singles], [found[0]] * 12, atol=1e-6)
    assert predictors["run"].predict([]) == []


def test_a_new_size_or_length_is_not_traced_again(predictors, translator):
    images = [encode(noise(height, 50 - height)) for height in (9, 20, 33)]
    sentences = [b"one", b"two three", b"four five six seven"]
    for predictor, inputs in ((predictors["run"], images), (translator, sentences)):
        for count in (1, 2, 3):
            predictor.runtime.serve(inputs[:count])
        assert predictor.runtime.serving_graph.experimental_get_tracing_count() == 1


def test_a_threshold_drops_low_scores(predictors, colours):
    (result,) = predictors["run"].predict(colours / "validation/red/0.jpg", threshold=0.5)
    assert [(entry["id"], entry["label"]) for entry in result["classes"]] == [(2, "red")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_input_is_named_and_spoils_no_other(predictors, colours, tmp_path, kind):
    good = colours / "validation/red/0.jpg"
    (tmp_path / "cut.jpg").write_bytes(encode(noise(64, 64), "JPEG")[:1500])
    (tmp_path / "empty.jpg").touch()
    inputs = [
        tmp_path / "cut.jpg",
        good,
        tmp_path / "absent.jpg",
        tmp_path / "empty.jpg",
        np.ones((4, 4, 3)),
    ]
    cut, result, absent, empty, floats = predictors[kind].predict_each(inputs)
    assert result["classes"][0]["label"] == "red"
    assert "cut.jpg is damaged" in str(cut) and "empty.jpg is damaged" in str(empty)
    assert "absent.jpg: No such file" in str(absent) and "input 4 has dtype float64" in str(floats)
    with pytest.raises(kt.UserError, match=r"cut\.jpg"):
        predictors[kind].predict(inputs)


def test_what_is_no_model_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "other.tflite").write_bytes(b"TFL3")
    for model, message in [
        ("runs/typo", "runs/typo does not exist"),
        ("runs", "runs is not a model"),
        ("other.tflite", "not exported by keras-transformers"),
        (tiny_vit(), "Wrap a Keras model in a task"),
    ]:
        with pytest.raises(kt.UserError, match=message):
            kt.load(model)


def test_a_damaged_or_later_run_folder_is_explained(run_folder, tmp_path):
    folder = shutil.copytree(run_folder, tmp_path / "run")
    (folder / "best.keras").write_bytes((folder / "best.keras").read_bytes()[:999])
    with pytest.raises(kt.UserError, match=r"best\.keras is damaged"):
        kt.load(folder)
    (folder / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(kt.UserError, match=r"run folder format 2.*Upgrade"):
        kt.load(folder)


def test_loading_a_run_never_runs_its_code(run_folder, tmp_path):
    folder, marker = shutil.copytree(run_folder, tmp_path / "run"), tmp_path / "ran"
    name = str(marker)
    layer = keras.layers.Lambda(lambda x: (open(name, "w").close(), x)[1])  # noqa: PTH123
    keras.Sequential([keras.Input((3,)), layer]).save(folder / "best.keras")
    marker.unlink()
    with pytest.raises(kt.UserError, match="Lambda"):
        kt.load(folder)
    assert not marker.exists()
