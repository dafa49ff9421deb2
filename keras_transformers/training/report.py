"""A finished run's page: its curves, its scores by class, some predictions and its recipe."""

import collections
import contextlib
import datetime
import json
import os
import textwrap
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from keras_transformers.data.data_set import Examples, some_of
from keras_transformers.data.folders import children
from keras_transformers.errors import UserError
from keras_transformers.plots.curves import curve
from keras_transformers.plots.pages import element, page, picture, table
from keras_transformers.quiet import log
from keras_transformers.runtimes import KerasRuntime, serve_named
from keras_transformers.runtimes.keras_runtime import eagerly
from keras_transformers.storage import read_json, read_text, write_text
from keras_transformers.tasks import Task
from keras_transformers.training.recipe import Recipe
from keras_transformers.training.run_folder import EVENTS_PREFIX, RunFolder

SAMPLES = 4
LARGEST_PICTURE = (720, 540)
LONGEST_CAPTION = 300


def write_report(folder: RunFolder, task: Task, recipe: Recipe, examples: Examples | None) -> None:
    """`task` has the best checkpoint's weights, and `examples` are those it was validated on."""
    try:
        parts = [
            *_progress(folder),
            *(_predictions(task, examples) if examples else ()),
            element("h2", "Recipe"),
            element("pre", recipe.to_yaml()),
        ]
        write_text(folder.report, page(f"{folder.path.name}: {task.kind}", *parts))
    except Exception as error:
        # A user's own model or callback may give anything, and the run must still be returned.
        log.warning("The run is finished and saved, but has no report: %s", error)
    else:
        log.info("The report is %s.", folder.report)


def _progress(folder: RunFolder) -> Iterator[str]:
    history = [*map(json.loads, read_text(folder.history).splitlines())]
    best = read_json(folder.best_scores, "run folder") if folder.best_scores.exists() else {}
    steps, time = history[-1]["step"], datetime.timedelta(seconds=round(history[-1]["seconds"]))
    chosen = f" The best checkpoint is that of step {best['step']:,}." if best else ""
    yield element("p", f"{steps:,} steps in {time}.{chosen}")

    yield element("h2", "Curves")
    for name, by_step in _scalars(folder).items():
        if len(by_step) > 1:
            yield curve(name, by_step, steps)
    yield element("h2", "Validations")
    names = list(dict.fromkeys(name for line in history for name in line))
    yield table(names, ([line.get(name, "") for name in names] for line in history))
    for name, scores in best.get("by_class", {}).items():
        yield element("h2", "The best checkpoint's scores by class, lowest first")
        yield table(["class", name], sorted(scores.items(), key=lambda entry: entry[1]))


def _scalars(folder: RunFolder) -> dict[str, dict[int, float]]:
    """What TensorBoard shows. Of steps that a resumed run took again, the later one counts."""
    found: dict[str, dict[int, float]] = collections.defaultdict(dict)
    files = children(folder.tensorboard) if folder.tensorboard.is_dir() else []
    for path in sorted(each for each in files if each.name.startswith(EVENTS_PREFIX)):
        records = tf.data.TFRecordDataset(os.fspath(path))
        # A run that was killed leaves half a record.
        with contextlib.suppress(tf.errors.DataLossError):
            for event in map(tf.compat.v1.Event.FromString, records.as_numpy_iterator()):
                for value in event.summary.value:
                    if value.metadata.plugin_data.plugin_name == "scalars":
                        found[value.tag][event.step] = float(tf.make_ndarray(value.tensor))
    return found


def _predictions(task: Task, examples: Examples) -> Iterator[str]:
    yield element("h2", "The best checkpoint on some validation examples")
    samples = some_of(examples, SAMPLES)
    names = [os.path.split(name)[1] for name, _, _ in samples]
    with eagerly():
        served = serve_named(KerasRuntime(task), names, [raw for _, raw, _ in samples])
    for name, (_, raw, target), outputs in zip(names, samples, served, strict=True):
        # Validation leaves out what the model cannot take, such as a sentence that is too long.
        if not isinstance(outputs, UserError):
            yield _sample(task, task.result(name, raw, outputs, None), raw, target)


def _sample(task: Task, result: dict[str, Any], raw: bytes, target: Any) -> str:
    found = task.format_result(result)
    if image := task.picture(result, raw):
        image.thumbnail(LARGEST_PICTURE)
        found = textwrap.shorten(found, LONGEST_CAPTION)
    parts = [
        picture(image, "A prediction") if image else element("b", result["input"]),
        element("p", found),
        element("p", f"Expected: {text}") if (text := task.format_target(target)) else "",
    ]
    return f"<figure>{''.join(parts)}</figure>"
