"""Finds what a run trains on and validates on."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformers.data.data_set import DataSet, Examples
from keras_transformers.data.splits import TRAIN, VALIDATION
from keras_transformers.data.tuning import untuned
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.tasks.task import Task
from keras_transformers.training.gradients import accumulation_steps
from keras_transformers.training.held_out import HeldOut, record
from keras_transformers.training.parts import part_of
from keras_transformers.training.recipe import Recipe
from keras_transformers.training.workers import Workers


@dataclasses.dataclass(frozen=True)
class RunData:
    """What a run reads.

    Attributes:
        training: (first step, worker, workers) -> that worker's share of each batch, without end.
        digests: Tell these examples from others.
        held_out: The examples that were taken out of the training split, to validate on.
        validated: The examples in `validation`, unless those are the user's own batches.
        validation_cost: Roughly how many steps take as long as a validation; 0 if unknown.
    """

    training: Callable[[int, int, int], tf.data.Dataset]
    validation: tf.data.Dataset | None
    total_steps: int
    digests: list[int]
    held_out: HeldOut = dataclasses.field(default_factory=dict)
    validated: Examples | None = None
    validation_cost: float = 0.0

    def distributed(self, step: int, workers: Workers) -> tf.distribute.DistributedDataset:
        """The batches from `step` on. tf.distribute gives each replica the next element."""
        batches, count = self.training(step, workers.index, workers.count), workers.local_replicas

        def parts(*batch: Any) -> tf.data.Dataset:
            return tf.data.Dataset.range(count).map(functools.partial(part_of, batch, parts=count))

        shared_out = (batches.flat_map(parts) if count > 1 else batches).prefetch(2 * count)
        return workers.strategy.distribute_datasets_from_function(lambda _: shared_out)


def read_splits(data: DataSet, skip_bad: bool) -> list[Examples]:
    """The training split, and the validation split if there is one, checked together."""
    wanted = [TRAIN, VALIDATION] if data.has(VALIDATION) else [TRAIN]
    with data.problems.explaining():
        names = [*map(data.choose, wanted)]
    return data.read_checked(names, skip_bad)


def from_files(task: Task, recipe: Recipe, splits: list[Examples], workers: Workers) -> RunData:
    settings, held_out, digests = recipe.training, {}, [split.digest() for split in splits]
    if len(splits) == 2:
        examples, validation = splits
    else:
        examples, validation = splits[0].hold_out(settings.validation_share, settings.seed)
        held_out = record(validation)
        log.info("There is no validation split, so %d examples are held out.", len(held_out))
    log.info("Training on %d examples and validating on %d.", len(examples), len(validation))
    size = settings.batch_size
    planned = task.training_batches(task.align(examples), size, recipe.data, settings.seed)
    # As much as a worker's devices hold at once in training.
    size = math.ceil(size / workers.count / accumulation_steps(settings, workers.replicas))
    validated = task.align(validation)
    return RunData(
        lambda *share: untuned(planned.endless(*share)),
        untuned(task.validation_batches(validated, size)),
        settings.total_steps(planned.per_pass),
        digests,
        held_out,
        validated,
        task.validation_cost(validated) * planned.per_pass * len(validation) / len(examples),
    )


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

    def share(step: int, worker: int, workers: int) -> tf.data.Dataset:
        if step:
            log.info("Reading past the first %d batches.", step)
        return training.repeat().skip(step).map(lambda *batch: part_of(batch, worker, workers))

    return RunData(share, validation, settings.total_steps(max(count, 0)), [count])


def check_same_order(batches: tf.data.Dataset, workers: Workers) -> None:
    """Each worker takes its rows from a copy of its own."""
    if workers.count > 1:
        targets = [x for _, own in batches.take(1) for x in tf.nest.flatten(own)]
        digest = zlib.crc32(b"".join(tf.io.serialize_tensor(x).numpy() for x in targets))
        if len(set(workers.exchange(digest)[:, 0])) > 1:
            raise UserError(
                "The workers' first batches differ, so they would repeat some examples and miss "
                "others. Give them all the same `data`, unsharded, with a seed for what is random."
            )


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
