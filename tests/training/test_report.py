import html
import json
import re
import shutil

import pytest
from sklearn.metrics import recall_score

import keras_transformers as kt
from keras_transformers.tasks.top_k import TopKAccuracy
from keras_transformers.training import report
from keras_transformers.training.run_folder import RunFolder
from tests.helpers import COLOURS, noise, write_colours


def test_top_1_by_class_is_scikit_learns_recall():
    true, found = noise(2, 20).reshape(2, -1) % 3
    metric = TopKAccuracy([0, 1, 2, 3], "abcd")
    metric.update(true, {"class_ids": found[:, None]})
    recalls = dict(zip("abc", recall_score(true, found, average=None), strict=True))
    assert metric.result()["top1_by_class"] == pytest.approx(recalls)


def test_a_report_has_curves_classes_samples_and_the_recipe(recipe_file, tmp_path):
    label = '<img src="x">&'
    data = write_colours(tmp_path / "data", 10, colours={label: COLOURS["red"], "b": (0, 0, 0)})
    kt.train(recipe_file, data, tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert label not in page and str(tmp_path) not in page
    assert f"<td>{html.escape(label)}</td><td>1</td>" in page
    assert f"Expected: {html.escape(label)}" in page and page.count("<figure>") == 2
    assert html.escape((tmp_path / "run/recipe.yaml").read_text()) in page
    assert "that of step 30." in page
    loss = re.search(r'train/loss.*?<polyline points="(.*?)"', page)[1]
    heights = [float(point.split(",")[1]) for point in loss.split()]
    assert len(heights) == 30 and heights[0] < heights[-1]


def test_a_translators_report_has_sources_and_references(translation_run, numbers):
    page = (translation_run / "report.html").read_text("utf-8")
    samples = re.findall(r"<b>(.*?)</b><p>.*?</p><p>Expected: (.*?)</p>", page)
    sides = ((numbers / f"val.{side}").read_text("utf-8").splitlines() for side in ("en", "de"))
    assert len(samples) == 4 and set(samples) <= set(zip(*sides, strict=True))


def test_curves_that_a_kill_cut_short_are_read_as_far_as_they_go(run_folder, tmp_path):
    folder = RunFolder(shutil.copytree(run_folder, tmp_path / "run"))
    (events,) = folder.tensorboard.iterdir()
    content = events.read_bytes()
    events.write_bytes(content[: len(content) // 2])
    assert 10 < len(report._scalars(folder)["train/loss"]) < 20


@pytest.mark.slow
def test_a_report_that_fails_loses_no_run_and_is_written_the_next_time(
    recipe_file, colours, tmp_path, monkeypatch, capsys
):
    def full_disk(*_):
        raise kt.UserError("No space left on device.")

    with monkeypatch.context() as patch:
        patch.setattr(report, "write_text", full_disk)
        kt.train(recipe_file, colours, tmp_path, overrides={"training.steps": 2})
    assert "has no report: No space" in capsys.readouterr().err
    assert json.loads((tmp_path / "run.json").read_text())["is_finished"]
    kt.train(recipe_file, colours, tmp_path, overrides={"training.steps": 2})
    assert (tmp_path / "report.html").is_file()
