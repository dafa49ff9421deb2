"""Puts a recipe, a task and data together, and trains."""

import contextlib
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf

from keras_transformers.data.decoding import named_file_message
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.runtimes.stored_models import model_config, model_from_config
from keras_transformers.tasks import Task
from keras_transformers.training.averaging import Averaging
from keras_transformers.training.data import RunData
from keras_transformers.training.recipe import Recipe
from keras_transformers.training.reporting import History, ProgressBar
from keras_transformers.training.run_folder import Checkpoints, RunFolder
from keras_transformers.training.schedule import Schedule
from keras_transformers.training.steps import Steps
from keras_transformers.training.trainer import run_loop

RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


def run(
    task: Task,
    recipe: Recipe,
    data: RunData,
    folder: RunFolder,
    minutes: float | None,
    callbacks: Sequence[keras.callbacks.Callback],
    strategy: tf.distribute.Strategy,
) -> None:
    """Trains `task.model` in place, and leaves it with the weights of the best checkpoint."""
    if any(isinstance(callback, RATE_CALLBACKS) for callback in callbacks):
        raise UserError("The recipe's `schedule` sets the learning rate; a callback cannot.")
    replicas = strategy.num_replicas_in_sync
    if replicas > 1 and len(strategy.extended.worker_devices) < replicas:
        raise UserError("Training runs on the devices of one machine, not on several workers.")
    _check_can_be_stored(task.model, folder)
    batches = _distributed(data.training, strategy)
    validation = None if data.validation is None else _distributed(data.validation, strategy)
    steps = Steps(task, recipe, strategy, batches.element_spec)
    schedule = Schedule(recipe.schedule, data.total_steps, minutes)
    length = f"{data.total_steps} steps" if minutes is None else f"{minutes:g} minutes"
    log.info("Running for %s in %s, into %s.", length, steps.precision, folder.path)

    folder.create(task, recipe, minutes, data.held_out)
    checkpoints = Checkpoints(folder, task.main_score)
    history = History(schedule, folder.history, folder.tensorboard)
    with ProgressBar(schedule) as bar, _saved_when_cut_short(checkpoints):
        hooks = [Averaging(schedule, recipe.training), checkpoints, bar, history, *callbacks]
        periods = recipe.training.validations
        run_loop(task.model, steps, schedule, iter(batches), validation, periods, hooks)
    task.model.load_weights(folder.best)


def _distributed(
    dataset: tf.data.Dataset, strategy: tf.distribute.Strategy
) -> tf.distribute.DistributedDataset:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return strategy.experimental_distribute_dataset(dataset.with_options(options))


def _check_can_be_stored(model: keras.Model, folder: RunFolder) -> None:
    try:
        model_from_config(model_config(model), folder.path)
    except (NotImplementedError, TypeError) as error:
        raise UserError(f"Checkpoints need a model that Keras can save: {error}") from error
    except UserError as error:
        # The model that `train` returns still predicts and exports.
        log.warning("As things stand, `load` will not open this run. %s", error)


@contextlib.contextmanager
def _saved_when_cut_short(checkpoints: Checkpoints) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, tf.errors.OpError) as error:
        checkpoints.save_last()
        if isinstance(error, tf.errors.OpError) and (message := named_file_message(error)):
            raise UserError(message) from None
        raise
