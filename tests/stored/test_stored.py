"""What earlier releases stored must open. Never rewrite a sample; add a folder for a version."""

import json
import shutil
from pathlib import Path

import keras
import pytest

import keras_transformers as kt
from keras_transformers.training.recipe import load_recipe
from keras_transformers.versions import FORMAT_VERSIONS
from tests import helpers
from tests.helpers import noise, normal

FOLDERS = sorted(Path(__file__).parent.glob("v*"))
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["run", "served", "model.tflite"])
def test_models_predict_what_they_did(folder, name):
    (result,) = kt.load(folder / name).predict(noise(20, 30))
    scores = {entry["label"]: entry["score"] for entry in result["classes"]}
    assert scores == pytest.approx(expected(folder)["scores"], abs=1e-4)


def test_a_saved_model_still_gives_its_keras_model(folder):
    rebuilt, trained = (kt.load(folder / name).model for name in ("served", "run"))
    assert rebuilt(normal(1, 16, 16, 3)).numpy() == pytest.approx(
        trained(normal(1, 16, 16, 3)).numpy()
    )


def test_every_layer_computes_what_it_did(folder):
    outputs = keras.saving.load_model(folder / "layers.keras")(normal(1, 16, 16, 3))
    assert outputs[0].numpy() == pytest.approx(expected(folder)["layers"], abs=1e-5)


def test_the_recipe_reads_and_the_newest_version_has_a_sample(folder):
    assert load_recipe(folder / "run/recipe.yaml").training.steps == 30
    assert FOLDERS[-1].name == f"v{max(FORMAT_VERSIONS.values())}"


@pytest.mark.parametrize("name", ["run", "served", "model.tflite"])
def test_translators_translate_as_they_did(folder, name):
    stored = expected(folder / "translation")
    (result,) = kt.load(folder / "translation" / name).predict(stored["input"])
    assert result == stored | {"score": pytest.approx(stored["score"], abs=1e-4)}


@pytest.mark.parametrize("name", ["run", "served", "model.tflite", "deformable.keras"])
def test_detectors_detect_what_they_did(folder, name):
    path, stored = folder / "detection" / name, expected(folder / "detection")
    if name == "deformable.keras":
        found = keras.saving.load_model(path)(normal(1, 16, 24, 3))[0][0, -1, 0]
        assert found.numpy() == pytest.approx(stored["deformable"], abs=1e-4)
    else:
        best = kt.load(path).predict(noise(48, 48), threshold=0)[0]["objects"][0]
        assert best == {key: pytest.approx(x, abs=1e-3) for key, x in stored["best"].items()}


@pytest.mark.parametrize("name", ["run", "served", "model.tflite"])
def test_segmenters_give_the_mask_that_they_did(folder, name):
    (result,) = kt.load(folder / "segmentation" / name).predict(noise(9, 14))
    assert result["mask"].tolist() == expected(folder / "segmentation")["mask"]


def test_the_mla_head_computes_what_it_did(folder):
    logits = keras.saving.load_model(folder / "segmentation/mla.keras")(normal(1, 9, 14, 3))
    stored = expected(folder / "segmentation")["mla"]
    assert logits[0, 4].numpy().ravel() == pytest.approx(stored, abs=1e-5)


def test_a_stopped_run_resumes(folder, tmp_path, capsys):
    run, data = (
        shutil.copytree(folder / "stopped", tmp_path / "run"),
        folder / "packed/classification",
    )
    assert kt.train(run / "recipe.yaml", data, run).evaluate(data)["top1"] == 1
    printed = capsys.readouterr().err
    assert "Resuming after step 28" in printed and "Averaged 2 checkpoints" in printed


def test_packed_data_holds_what_it_did(folder, tmp_path):
    sources = {
        "detection": helpers.write_squares(tmp_path / "boxes", "train", 3),
        "segmentation": helpers.write_scenes(tmp_path / "masks", "train", 1),
        "translation": helpers.write_pairs(tmp_path / "text", "train", helpers.number_pairs(2)),
    }
    for kind, source in sources.items():
        task = kt.tasks.TASKS[kind]
        languages = {"source": "en", "target": "de"} if kind == "translation" else {}
        opened = (
            task.open_data(x, task.settings_type(**languages))
            for x in (folder / "packed" / kind, source)
        )
        packed, plain = (
            sorted(str(target) for *_, target in x.read("train").stream().as_numpy_iterator())
            for x in opened
        )
        assert packed == plain
