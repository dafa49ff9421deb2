"""Finds what a run trains on and validates on."""

import dataclasses
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_transformers.data.splits import VALIDATION, find_split
from keras_transformers.data.tuning import untuned
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.tasks.task import Examples, Task
from keras_transformers.training.held_out import HeldOut, record
from keras_transformers.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class RunData:
    """Endless training batches; validation batches, if any; and the examples held out for them."""

    training: tf.data.Dataset
    validation: tf.data.Dataset | None
    total_steps: int
    held_out: HeldOut = dataclasses.field(default_factory=dict)


def from_files(task: Task, recipe: Recipe, data: Path, examples: Examples) -> RunData:
    """`examples` is the training split of `data`."""
    settings, held_out = recipe.training, {}
    if find_split(VALIDATION, task.splits(data)) is not None:
        validation = task.read(data, VALIDATION)
    else:
        examples, validation = examples.hold_out(settings.validation_share, settings.seed)
        held_out = record(validation)
        log.info("%s has no validation split, so %d examples are held out.", data, len(held_out))
    log.info("Training on %d examples and validating on %d.", len(examples), len(validation))
    size = settings.batch_size
    training, per_pass = task.training_batches(
        task.align(examples), size, recipe.data, settings.seed
    )
    validation_batches = untuned(task.validation_batches(task.align(validation), size))
    return RunData(training, validation_batches, settings.total_steps(per_pass), held_out)


def from_datasets(
    task: Task,
    recipe: Recipe,
    training: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    timed: bool,
) -> RunData:
    """The user's own batches, which are used as they come."""
    for name, dataset in (("data", training), ("validation_data", validation)):
        if dataset is not None:
            _check_batches(name, dataset, task)
    if validation is None:
        log.warning("Without `validation_data`, the best checkpoint is simply the last one.")
    elif validation.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise UserError("`validation_data` must end; this data set repeats for ever.")

    settings, count = recipe.training, int(training.cardinality())
    if settings.steps is None and count == tf.data.UNKNOWN_CARDINALITY and not timed:
        count = int(training.reduce(0, lambda seen, _: seen + 1))
    if settings.steps is None and count == tf.data.INFINITE_CARDINALITY and not timed:
        raise UserError("`data` repeats for ever, so give `minutes` or the setting training.steps.")
    return RunData(training.repeat(), validation, settings.total_steps(max(count, 0)))


def _check_batches(name: str, dataset: Any, task: Task) -> None:
    spec = getattr(dataset, "element_spec", None)
    if not (isinstance(spec, tuple) and len(spec) == 2):
        raise UserError(f"`{name}` must be a tf.data.Dataset of (inputs, targets) batches.")
    inputs = task.as_inputs(spec[0])
    for key, wanted in task.input_specs(None).items():
        if key in inputs and not (given := inputs[key].shape).is_compatible_with(wanted.shape):
            raise UserError(f"`{name}` has {key} of shape {given}; the task's are {wanted.shape}.")
    if dataset.cardinality() == 0:
        raise UserError(f"`{name}` is empty.")
