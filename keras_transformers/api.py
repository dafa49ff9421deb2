"""`load` and `train`, the two ways to get a `Predictor`; and `pack`."""

import atexit
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_transformers import checkpoints
from keras_transformers.data import packing
from keras_transformers.data.data_set import Examples
from keras_transformers.errors import UserError, suggestion
from keras_transformers.explanations import Explanation as Explanation
from keras_transformers.layers.base import given
from keras_transformers.models import PRESETS
from keras_transformers.predictor import Predictor
from keras_transformers.quiet import log
from keras_transformers.remote import RemotePath
from keras_transformers.runtimes import KerasRuntime, LiteRTRuntime, SavedModelRuntime
from keras_transformers.runtimes.saved_model import newest_version
from keras_transformers.storage import exists, local_copy, user_path
from keras_transformers.tasks import TASKS, Task
from keras_transformers.training import data as run_data
from keras_transformers.training.recipe import ModelSettings, Recipe, load_recipe, shipped_recipes
from keras_transformers.training.run import run, stops_explained
from keras_transformers.training.run_folder import RunFolder
from keras_transformers.training.workers import Workers, strategy_for

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
KINDS = "a hub id, a checkpoint folder, a run folder, an exported SavedModel or a .tflite"


type Loadable = str | os.PathLike[str] | Task | Predictor


def load(model: Loadable | Sequence[Loadable], **options: Any) -> Predictor:
    """Opens a hub id, a checkpoint folder, a run folder, a SavedModel, a `.tflite` or a task.

    Args:
        model: One of those; or, for translation, a list of them, which decode as an ensemble.
        **options: As for `Predictor.configured`, such as `source="en", target="de"`.
    """
    models = model if isinstance(model, list | tuple) and model else [model]
    first, *others = (_open(each).configured(**options) for each in models)
    if not others:
        return first
    tasks = [other.runtime.keras_task() for other in others]
    names = [f"Model {place}, {name}," for place, name in enumerate(models[1:], start=2)]
    ensemble = first.runtime.keras_task().with_ensemble(dict(zip(names, tasks, strict=True)))
    if any(other.held_out != first.held_out for other in others):
        log.warning("These models held out different examples. Evaluate on data that none saw.")
        return Predictor(KerasRuntime(ensemble))
    return Predictor(KerasRuntime(ensemble), first.held_out)


def _open(model: Any) -> Predictor:
    if isinstance(model, Predictor):
        return model
    if isinstance(model, Task):
        return Predictor(KerasRuntime(model))
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"Cannot load a {type(model).__name__}. Wrap a Keras model in a task, which adds its "
            "labels and preprocessing: kt.load(kt.tasks.Classification(model, labels, image_size))."
        )
    name, path = os.fspath(model), user_path(model)
    if not exists(path):
        # `runs/typo` has the form of a hub id, but its first half is a folder here.
        if (
            not HUB_ID.fullmatch(name)
            or path.parent.is_dir()
            or path.suffix in (".tflite", ".keras")
        ):
            raise UserError(f"{name} does not exist. A model is {KINDS}.")
        path = checkpoints.download(name)

    checkpoint = path if path.suffix == ".keras" and path.is_file() else None
    if (folder := RunFolder(path.parent if checkpoint else path)).exists():
        task, held_out = folder.load(checkpoint)
        return Predictor(KerasRuntime(task), held_out)
    if isinstance(path, RemotePath):
        # The libraries that read the other kinds want local files, for as long as they are in use.
        copies = contextlib.ExitStack()
        predictor = _open(copies.enter_context(local_copy(newest_version(path) or path)))
        atexit.register(copies.close)
        return predictor
    if path.is_file() and path.suffix.lower() == ".tflite":
        return Predictor(LiteRTRuntime(path))
    if checkpoints.is_checkpoint(path):
        return _open(checkpoints.import_checkpoint(path, name))
    if version := newest_version(path):
        return Predictor(SavedModelRuntime(version))
    raise UserError(f"{name} is not a model with its labels and preprocessing: {KINDS}.")


def train(
    recipe: str | Path,
    data: str | Path | tf.data.Dataset,
    out: str | Path,
    *,
    task: Task | None = None,
    start_from: str | Path | None = None,
    source: str | None = None,
    target: str | None = None,
    minutes: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    validation_data: tf.data.Dataset | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    strategy: tf.distribute.Strategy | None = None,
    skip_bad_files: bool = False,
) -> Predictor:
    """Trains by a recipe into the run folder `out`, and returns the best checkpoint.

    If the same run was cut short there, it goes on from its last checkpoint.

    Args:
        recipe: A YAML file, or a name from `list_recipes`.
        data: A data set's path; or, with `task`, ready batches such as `task.dataset` gives.
        task: A model of your own, in place of the recipe's. It is trained as it is, in place.
        start_from: A hub id or a model's path, in place of the recipe's starting model. One for
            another task takes the place of the recipe's backbone.
        source, target: The languages, for translation.
        minutes: Fit the whole schedule to this much time from the first step.
        overrides: Recipe values by dotted key, such as `{"training.batch_size": 8}`.
        validation_data: Batches to validate on, when `data` is batches.
        callbacks: Keras callbacks. An epoch, to them, is the stretch between two validations.
        strategy: Defaults to the current one; else to that which a `task`'s model was built in;
            else to TF_CONFIG's workers, TPU_NAME's TPU or all local GPUs.
        skip_bad_files: Leave out, and count, the examples that the check of `data` objects to.
    """
    languages = given(source=source, target=target)
    changes = {f"data.{side}": language for side, language in languages.items()}
    settings = load_recipe(recipe, {**(overrides or {}), **changes})
    if minutes is not None and not 0 < minutes < float("inf"):
        raise UserError(f"--minutes must be above 0; got {minutes}.")
    if task is not None and start_from is not None:
        raise UserError("Give `task` or `start_from`, not both.")
    if task is not None:
        task = _for_recipe(task, settings, "The task").following(settings.data)
        settings = settings.model_copy(update={"model": ModelSettings()})
    are_batches = isinstance(data, tf.data.Dataset)
    if are_batches and task is None:
        raise UserError("Batches carry no class names or vocabulary; pass a `task` with them.")
    if validation_data is not None and not are_batches:
        raise UserError("`validation_data` goes with batches; a path brings its own splits.")
    workers = Workers(strategy_for(task and task.model, strategy))
    folder = RunFolder(user_path(out))

    with stops_explained(folder, workers), folder.claimed(workers, can_repeat=task is None):
        keras.utils.set_random_seed(settings.training.seed)
        if task is None:
            with workers.strategy.scope():
                task, splits, settings = _starting_task(
                    settings, user_path(data), start_from, skip_bad_files
                )
        elif not are_batches:
            splits = run_data.read_splits(task.open(user_path(data)), skip_bad_files)
        if are_batches:
            is_timed = minutes is not None
            batches = run_data.from_datasets(task, settings, data, validation_data, is_timed)
            run_data.check_same_order(data, workers)
        else:
            batches = run_data.from_files(task, settings, splits, workers)
        run(task, settings, batches, folder, minutes, callbacks, workers)
    return Predictor(KerasRuntime(task), batches.held_out)


def _starting_task(
    recipe: Recipe, data: Path, start_from: str | Path | None, skip_bad: bool
) -> tuple[Task, list[Examples], Recipe]:
    """And the splits to train and validate it on, and the recipe with what it started from."""
    model, kind = recipe.model, TASKS[recipe.task]
    if not exists(data):
        raise UserError(f"{data} does not exist.")
    name = os.fspath(start_from) if start_from else model.checkpoint or model.backbone
    start = load(name).runtime.keras_task() if name else None
    is_backbone = model.backbone and not (start_from and start and start.kind == recipe.task)
    if start and not is_backbone:
        task = _for_recipe(start, recipe, str(name))
        settings = task.completed(recipe.data)
        splits = run_data.read_splits(kind.open_data(data, settings), skip_bad)
        task = task.for_fine_tuning(model.options, splits[0], settings)
        model = ModelSettings(checkpoint=name, options=model.options)
        if task.describe().get("labels") == start.describe().get("labels"):
            # The head is kept, and has nothing to catch up on.
            schedule = recipe.schedule.model_copy(update={"head_steps": 0})
            recipe = recipe.model_copy(update={"schedule": schedule})
    elif model.preset is None:
        raise UserError("The recipe needs model.checkpoint or model.preset; or pass --from.")
    else:
        splits = run_data.read_splits(kind.open_data(data, recipe.data), skip_bad)
        arguments = (model.preset, model.options, splits[0], recipe.data)
        task = kind.on_backbone(start, *arguments) if start else kind.from_preset(*arguments)
        model = model.model_copy(update={"backbone": name})
    return task, splits, recipe.model_copy(update={"model": model})


def _for_recipe(task: Task, recipe: Recipe, name: str) -> Task:
    if task.kind != recipe.task:
        raise UserError(f"{name} is for {task.kind}, and the recipe for {recipe.task}.")
    return task


def pack(
    task: str, data: str | Path, out: str | Path, *, skip_bad_files: bool = False, **options: Any
) -> dict[str, int]:
    """Checks a data set and writes it as sharded TFRecords. Returns each split's size.

    Args:
        task: "classification", "detection", "segmentation" or "translation".
        out: A new folder, which then serves as `data` everywhere.
        skip_bad_files: As for `train`.
        **options: `source` and `target` for translation; `ignore` for segmentation.
    """
    if task not in TASKS:
        raise UserError(f"There is no task {task!r}. {suggestion(task, TASKS)}")
    stated = {name: value for name, value in options.items() if value is not None}
    settings = TASKS[task].settings_type.parse(stated, f"Packing for {task}")
    opened = TASKS[task].open_data(user_path(data), settings)
    return packing.pack(opened, task, user_path(out), skip_bad_files)


def list_presets() -> list[str]:
    """The names that the models' `from_preset` take."""
    return [name for presets in PRESETS.values() for name in presets]


def list_recipes() -> dict[str, str]:
    """Each shipped recipe's name, and the first line of its file."""
    return {
        name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for name, path in shipped_recipes().items()
    }
