import io
import json
import signal
import sys

import pytest

from keras_transformers.cli import main
from keras_transformers.training.validation import Validation
from tests.helpers import run_python


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keras-transformers", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_train_export_evaluate_predict_and_benchmark(
    command, recipe_file, colours, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("keras_transformers.benchmark.SECONDS", 0)
    changes = ["--set", "data.image_size=[8, 12]", "--set", "optimizer.weight_decay=1e-2"]
    assert command("train", recipe_file, "--data", colours, *changes)[:2] == (0, "runs/tiny-1\n")

    status, out, _ = command(
        "export", "runs/tiny-1", "--out", "a.tflite", "--precision", "int8", "--size", "16x8"
    )
    assert status == 0 and "path: a.tflite" in out
    _, out, _ = command("evaluate", "a.tflite", "--data", colours, "--split", "train", "--json")
    assert json.loads(out) == {"top1": 1, "top5": 1, "examples": 36}

    images = [str(colours / "validation" / name / "0.jpg") for name in ("red", "blue")]
    lines = [*map(json.loads, command("predict", "a.tflite", *images, "--json")[1].splitlines())]
    assert [line["input"] for line in lines] == images
    assert [list(line["classes"][0].values())[:2] for line in lines] == [[2, "red"], [0, "blue"]]
    assert json.loads(command("benchmark", "a.tflite", "--batch", "2", "--json")[1])["batch"] == 2


def test_translating_files_standard_input_and_text(command, translation_run, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text(f"one two five four\n\n{'one ' * 50}\nfive four three two")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"two one three five\n")))
    status, out, err = command("predict", translation_run, tmp_path / "a.txt", "-")
    assert out == "eins zwei fünf vier\n\n\nfünf vier drei zwei\nzwei eins drei fünf\n"
    assert status == 2 and "a.txt:3 is longer than the 40 tokens" in err

    options = ["--source", "en", "--target", "de", "--beam", "3", "--n-best", "2", "--json"]
    options += ["--ensemble", translation_run, "--text", "one two five four"]
    result = json.loads(command("predict", translation_run, *options)[1])
    assert (result["input"], result["text"]) == ("one two five four", "eins zwei fünf vier")
    assert len(result["n_best"]) == 2
    status, out, err = command("predict", translation_run, "one two")
    assert (status, out) == (2, "") and "--text" in err


@pytest.mark.parametrize("option", ["--text", "--source", "--beam"])
def test_translations_options_are_refused_for_images(command, run_folder, option):
    status, out, err = command("predict", run_folder, "a.jpg", option, "2")
    assert (status, out) == (2, "") and "lassification" in err


def test_list(command):
    status, out, _ = command("list")
    assert status == 0 and "vit_b16" in out and "classification/vit_finetune" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict ./absent a.jpg", "./absent does not exist"),
        ("train classification/vit_digits --data absent", "absent does not exist"),
        ("train classification/vit_digits --data . --set epochs", "--set takes KEY=VALUE"),
        ("train classification/vit_digits --data . --minutes 0", "--minutes must be above 0"),
        ("export model --out a --size big", "--size takes a height"),
        ("evaluate model", "Missing option '--data'"),
    ],
)
def test_a_mistake_exits_with_2(command, arguments, message):
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "") and message in err


def test_help_loads_nothing_heavy():
    process = run_python("-X", "importtime", "-m", "keras_transformers", "--help")
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "predict" in process.stdout and "typer" in imported
    assert not imported & {"keras", "tensorflow", "numpy", "pydantic"}


@pytest.mark.parametrize("kind", [pytest.param("saved-model", marks=pytest.mark.slow), "litert"])
def test_only_our_own_words_reach_the_terminal(exports, colours, tmp_path, kind):
    good, bad = colours / "validation/red/0.jpg", tmp_path / "bad.jpg"
    bad.write_text("no image")
    process = run_python("-m", "keras_transformers", "predict", exports[kind], bad, good)
    assert process.returncode == 2
    assert process.stdout.startswith(f"{good}: red 0.")
    assert process.stderr.startswith(f"error: {bad} is damaged") and process.stderr.count("\n") == 1


@pytest.mark.slow
def test_export_is_quiet(run_folder, tmp_path):
    process = run_python(
        "-m", "keras_transformers", "export", run_folder, "--out", tmp_path / "a.tflite", "--json"
    )
    assert (json.loads(process.stdout)["format"], process.stderr) == ("litert", "")


@pytest.mark.slow
def test_without_out_the_same_command_resumes(command, recipe_file, colours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = ["train", recipe_file, "--data", colours, "--set", "training.steps=2"]
    with monkeypatch.context() as patch:
        patch.setattr(
            Validation, "scores", lambda *_, **__: signal.raise_signal(signal.SIGINT) or {}
        )
        assert command(*train)[0] == 130
    status, out, err = command(*train)
    assert (status, out) == (0, "runs/tiny-1\n") and "Resuming after step 1" in err


def test_pack(command, numbers, tmp_path):
    arguments = ["--data", numbers, "--out", tmp_path, "--source", "en", "--target", "de", "--json"]
    assert json.loads(command("pack", "translation", *arguments)[1]) == {"train": 600, "val": 20}
    status, _, err = command("pack", "detection", *arguments)
    assert status == 2 and "unknown key 'source'" in err


def test_explain(command, run_folder, translation_run, colours, tmp_path):
    image, page = colours / "validation/red/0.jpg", tmp_path / "page.html"
    status, out, _ = command("explain", run_folder, image, "--out", tmp_path / "red.png")
    assert status == 0 and out.startswith(f"{image}: red") and (tmp_path / "red.png").is_file()
    found = command("explain", translation_run, "--text", "two five one three", "--out", page)
    assert found[:2] == (0, "zwei fünf eins drei\n") and "<h1>two five" in page.read_text("utf-8")

    before = image.read_bytes()
    status, _, error = command("explain", run_folder, image, "--out", image)
    assert status == 2 and "would replace the input" in error and image.read_bytes() == before
    assert command("explain", run_folder, "--out", page)[0] == 2
