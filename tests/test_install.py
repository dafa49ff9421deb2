"""The package as a user gets it: outside the checkout, in an environment of its own."""

import json
import subprocess
import sys

import pytest

from tests.helpers import REPOSITORY


@pytest.mark.slow
def test_a_wheel_and_a_git_url_list_train_export_predict_and_explain(
    colours, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*command):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    # A clone has only what is committed, and nothing left from an earlier build.
    run("git", "clone", REPOSITORY, "clone")
    run(sys.executable, "-m", "venv", "environment")
    pip, command = (tmp_path / "environment/bin" / name for name in ("pip", "keras-transformers"))
    run(pip, "wheel", "--no-deps", "./clone")
    for number, source in enumerate([*tmp_path.glob("*.whl"), f"git+{REPOSITORY.as_uri()}"]):
        run(pip, "install", "--no-compile", source)
        files = run(pip, "show", "--files", "keras-transformers")
        assert all(name in files for name in ("py.typed", "links.js", "page.css"))
        assert "detection/detr_finetune" in run(command, "list")
        short = ["--set", "training.steps=2", "--set", "training.validations=1"]
        folder = run(command, "train", "classification/vit_digits", "--data", colours, *short)
        run(command, "export", folder.strip(), "--out", f"served/{number}")
        image = colours / "validation/red/0.jpg"
        assert (
            len(json.loads(run(command, "predict", f"served/{number}", image, "--json"))["classes"])
            == 3
        )
        run(command, "explain", folder.strip(), image, "--out", f"{number}.html")
        run(pip, "uninstall", "--yes", "keras-transformers")
    assert number == 1
