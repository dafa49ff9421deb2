"""A model file can neither run code nor reach outside its folder."""

import contextlib
import json
import shutil
import zipfile

import h5py
import pytest

import keras_transformers as kt
from keras_transformers.runtimes import litert
from keras_transformers.training.recipe import load_recipe
from tests.helpers import REPOSITORY


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/stored/v1/run", tmp_path / "inner/run")


def rewrite(path, changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | changes(members)).items():
            archive.writestr(name, content)


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_keras_archive_unpacks_nothing_outside(run, tmp_path, monkeypatch):
    (temporary := tmp_path / "inner/temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    names = ("../escaped", "../../escaped", "assets/../../../escaped", str(tmp_path / "escaped"))
    rewrite(run / "best.keras", lambda _: dict.fromkeys(names, "text"))
    with contextlib.suppress(kt.UserError):
        kt.load(run)
    assert not list(tmp_path.rglob("escaped"))


def test_a_keras_archive_calls_no_function(run, tmp_path):
    call = {"module": "os", "class_name": "function", "config": "mkdir"}
    layer = {"module": "keras.layers", "class_name": "Lambda", "config": {"function": call}}
    for config in (
        layer,
        {
            "module": "subprocess",
            "class_name": "Popen",
            "config": {"args": ["mkdir", str(tmp_path / "made")]},
        },
    ):
        rewrite(run / "best.keras", lambda _, config=config: {"config.json": json.dumps(config)})
        with pytest.raises(kt.UserError, match="never runs stored code"):
            kt.load(run)
    assert not (tmp_path / "made").exists()


def test_weights_are_not_read_from_another_file(run, tmp_path):
    with zipfile.ZipFile(run / "best.keras") as archive:
        outside = archive.extract("model.weights.h5", tmp_path)
    with h5py.File(outside) as real, h5py.File(tmp_path / "links.h5", "w") as links:
        for name in real:
            links[name] = h5py.ExternalLink(outside, name)
    rewrite(
        run / "best.keras", lambda _: {"model.weights.h5": (tmp_path / "links.h5").read_bytes()}
    )
    with pytest.raises(kt.UserError, match="Cannot rebuild"):
        kt.load(run)


def test_a_description_names_only_files_beside_it(run):
    description = json.loads((run / "run.json").read_text())
    description["task"]["files"] = ["../secret.txt"]
    (run / "run.json").write_text(json.dumps(description))
    with pytest.raises(kt.UserError, match="only files beside itself"):
        kt.load(run)


def test_what_is_attached_to_a_tflite_has_a_limit(monkeypatch):
    monkeypatch.setattr(litert, "LARGEST_TEXT_FILE", 99)
    with pytest.raises(kt.UserError, match=r"attached to .* the limit is 99"):
        kt.load(REPOSITORY / "tests/stored/v1/model.tflite")


def test_a_checkpoints_config_names_no_code_and_no_other_files(tmp_path):
    folder = shutil.copytree(REPOSITORY / "tests/checkpoints/samples/t5", tmp_path / "t5")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"auto_map": {"AutoModel": "own.Model"}})
    )
    kt.load(folder)
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"shared.weight": "../outside.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(kt.UserError, match=r"has no model\.safetensors"):
        kt.load(folder)
    assert not (tmp_path / "made").exists()


def test_a_recipes_tags_run_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text(f"task: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    with pytest.raises(kt.UserError, match="not valid YAML"):
        load_recipe(tmp_path / "a.yaml")
    assert not (tmp_path / "made").exists()
