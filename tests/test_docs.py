"""The manual's examples, its links and its reference."""

import functools
import re
import runpy
import shlex
import shutil

import keras
import pytest
import typer.main

import keras_transformers as kt
from keras_transformers import api
from keras_transformers.cli.commands import app
from tests import helpers
from tests.export.families import small, vit
from tests.helpers import REPOSITORY

PAGES = {path.name: path for path in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]}
# The tests of the exports run these, against a server and a file. The last needs KerasCV.
RUN_ELSEWHERE = re.compile(r"localhost|ai_edge_litert|import keras_cv")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


@pytest.fixture
def in_miniature(monkeypatch, tmp_path, vocabulary, numbers):
    """The files that the manual names; small models for the hub's; and runs of two steps."""
    monkeypatch.chdir(tmp_path)
    helpers.write_colours(
        tmp_path / "photos/train", 10, colours={"hat": (99,) * 3, "shoes": (199,) * 3}
    )
    helpers.write_colours(
        tmp_path / "photos/val", 1, colours={"hat": (99,) * 3, "shoes": (199,) * 3}
    )
    for split in ("train", "val"):
        helpers.write_squares(tmp_path / "boxes", split, 4)
        helpers.write_scenes(tmp_path / "scenes", split, 4)
    (tmp_path / "boxes/classes.txt").write_text("door\nhandle\nknob")
    (tmp_path / "scenes/classes.txt").write_text("land\nwater\nsky")
    shutil.copytree(numbers, "corpus")
    (tmp_path / "letter.txt").write_text("one two\n")
    for name in ("photo", "street", "hat"):
        helpers.write_picture(tmp_path / f"{name}.jpg", helpers.noise(40, 50))

    translator = helpers.tiny_transformer(vocabulary_size=len(vocabulary), depth=1, max_length=80)
    hub = {
        "google/vit-base-patch16-224": lambda: small("vit", None),
        "facebook/dinov2-small": lambda: kt.load(
            kt.tasks.Classification(vit(patch_size=28, image_size=56, num_classes=None), [], 56)
        ),
        "facebook/detr-resnet-50": lambda: small("detr", None),
        "google-t5/t5-small": lambda: kt.load(
            kt.tasks.Translation(translator, vocabulary, "en", "de")
        ),
    }
    opened, run, recipe, fit = api._open, api.run, api.load_recipe, keras.Model.fit
    short = {"training.steps": 2, "training.validations": 1, "training.average_checkpoints": 1}
    monkeypatch.setattr(api, "_open", lambda x: hub[x]() if x in [*hub] else opened(x))
    monkeypatch.setattr(api, "load_recipe", lambda name, changes: recipe(name, changes | short))
    monkeypatch.setattr(api, "run", lambda *x: run(*x[:4], None, *x[5:]))
    once = {"epochs": 1, "steps_per_epoch": 1, "verbose": 0}
    monkeypatch.setattr(keras.Model, "fit", lambda *x, **options: fit(*x, **options | once))
    monkeypatch.setattr("keras_transformers.benchmark.SECONDS", 0)
    monkeypatch.setattr(
        keras.applications,
        "MobileNetV2",
        functools.partial(keras.applications.MobileNetV2, weights=None),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in sorted(PAGES) if not all(map(RUN_ELSEWHERE.search, blocks(page, "python")))],
)
def test_the_python_examples_run(page, in_miniature):
    """Each page alone, from the top, with nothing imported for it."""
    names = {}
    for example in blocks(page, "python"):
        if not RUN_ELSEWHERE.search(example):
            exec(example, names)
    assert len(names) > 1


def test_the_commands_parse():
    group, count = typer.main.get_command(app), 0
    for script in (script for page in PAGES for script in blocks(page, "sh")):
        for line in re.findall(
            r"^keras-transformers (.*)", script.replace("\\\n", ""), re.MULTILINE
        ):
            name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
            options = group.commands[name].make_context(name, arguments).params
            assert options.get("recipe") in (None, *kt.list_recipes())
            count += 1
    assert count > 30


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[page].parent / (name or page)
        assert path.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_reference_is_current():
    written = runpy.run_path(str(REPOSITORY / "tools/api_reference.py"))["reference"]()
    assert PAGES["api.md"].read_text("utf-8") == written, "Run tools/api_reference.py."
