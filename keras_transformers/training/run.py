"""Puts a recipe, a task and data together, and trains."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf

from keras_transformers.data.graph_errors import cause_of, file_errors_explained
from keras_transformers.errors import UserError
from keras_transformers.quiet import log, unlogged
from keras_transformers.runtimes.stored_models import model_config, model_from_config
from keras_transformers.tasks import Task
from keras_transformers.training.averaging import Averaging
from keras_transformers.training.checkpoints import Checkpoints
from keras_transformers.training.data import RunData
from keras_transformers.training.interrupts import Interrupted, Interrupts
from keras_transformers.training.optimizer import for_head_alone, with_literal_groups
from keras_transformers.training.progress import Curves, ProgressBar
from keras_transformers.training.recipe import Recipe
from keras_transformers.training.report import write_report
from keras_transformers.training.run_folder import RunFolder
from keras_transformers.training.schedule import Schedule
from keras_transformers.training.steps import Steps
from keras_transformers.training.trainer import Period, Trainer
from keras_transformers.training.validation import Validation
from keras_transformers.training.workers import Workers

# Of the time of its steps, the most that a timed run gives to validations on the way.
VALIDATION_TIME_SHARE = 0.1
RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
WRITING_CALLBACKS = (
    *(keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger),
    *(keras.callbacks.TensorBoard, keras.callbacks.BackupAndRestore),
)
LOST_WORKER = (
    *(tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError),
    *(tf.errors.DeadlineExceededError, tf.errors.InternalError),
)


def run(
    task: Task,
    recipe: Recipe,
    data: RunData,
    folder: RunFolder,
    minutes: float | None,
    callbacks: Sequence[keras.callbacks.Callback],
    workers: Workers,
) -> None:
    """Trains `task.model` in place, or goes on doing so, and leaves it at the best checkpoint."""
    if any(isinstance(callback, RATE_CALLBACKS) for callback in callbacks):
        raise UserError("The recipe's `schedule` sets the learning rate; a callback cannot.")
    _check_can_be_stored(task.model, folder)
    with workers.together():
        if workers.is_chief and not folder.has_checkpoint():
            folder.create(task, recipe, minutes, data)
    with workers.together():
        folder.check_same_run(task, recipe, minutes, data)
    if folder.is_finished():
        log.info("%s holds this very run, which has finished.", folder.path)
    else:
        _train(task, recipe, data, folder, minutes, callbacks, workers)
    with workers.together():
        if workers.is_chief:
            folder.finish()
    # The others need the chief's process until they are done.
    with workers.together():
        folder.load_best_weights(task.model)
    with workers.together():
        if workers.is_chief and not folder.report.exists():
            write_report(folder, task, recipe, data.validated)


def _train(
    task: Task,
    recipe: Recipe,
    data: RunData,
    folder: RunFolder,
    minutes: float | None,
    callbacks: Sequence[keras.callbacks.Callback],
    workers: Workers,
) -> None:
    model, settings = task.model, recipe.training
    if not folder.groups_match_any_backbone():
        # The optimiser's stored variables are in the order of the groups that the run began with.
        recipe = recipe.model_copy(
            update={"optimizer": with_literal_groups(recipe.optimizer, model)}
        )
    batch_spec = data.distributed(0, workers).element_spec
    head_only = steps = Steps(task, recipe, workers, batch_spec)
    state, has_head = steps.optimizer.state, steps.optimizer.has_head
    schedule = Schedule(recipe.schedule, data.total_steps, minutes, has_head=has_head)
    if schedule.head_steps:
        own_recipe = recipe.model_copy(update={"optimizer": for_head_alone(recipe.optimizer)})
        # Whatever there is to say of the recipe has just been said.
        with unlogged():
            head_only = Steps(task, own_recipe, workers, batch_spec)
        head_only.loss_scale, state = steps.loss_scale, state + head_only.optimizer.state
    precision = steps.gradients.precision
    validation = None
    if data.validation is not None:
        validation = Validation(task, recipe.data, workers, precision, data.validation)
    averaging, period = Averaging(model, settings), Period(end=1 / settings.validations)
    records = {
        "position": schedule.position,
        "period": period,
        "loss_scale": steps.loss_scale,
        "averaging": averaging.means,
    }
    checkpoints = Checkpoints(folder, model, state, records, settings.checkpoint_minutes)
    length = f"{data.total_steps} steps" if minutes is None else f"{minutes:g} minutes"
    replicas = f" on {workers.replicas} replicas" * (workers.replicas > 1)
    log.info("Running for %s in %s%s, into %s.", length, precision, replicas, folder.path)
    if checkpoints.restore():
        log.info("Resuming after step %d.", schedule.position.step)
    # Before signals are held back and the clock starts, since finding the place can take a while.
    batches = iter(data.distributed(schedule.position.step, workers))
    if (first := next(batches, None)) is None:
        raise UserError("`data` holds no batches.")

    with contextlib.ExitStack() as stack:
        own: list[keras.callbacks.Callback] = [stack.enter_context(ProgressBar(schedule))]
        if workers.is_chief:
            own += [stack.enter_context(Curves(schedule, folder.tensorboard)), *callbacks]
        else:
            own += [each for each in callbacks if not isinstance(each, WRITING_CALLBACKS)]
        interrupts = stack.enter_context(Interrupts())
        hooks = keras.callbacks.CallbackList(
            own,
            model=model,
            epochs=settings.validations,
            verbose=0,
            steps=None,
        )
        least_steps = 0 if minutes is None else data.validation_cost / VALIDATION_TIME_SHARE
        trainer = Trainer(
            *(model, steps, head_only, validation, task.main_score, schedule, averaging, period),
            *(settings.validations, least_steps, checkpoints, workers, hooks, interrupts),
        )
        trainer.run(itertools.chain([first], batches))


def _check_can_be_stored(model: keras.Model, folder: RunFolder) -> None:
    try:
        model_from_config(model_config(model), folder.path)
    except (NotImplementedError, TypeError) as error:
        raise UserError(f"Checkpoints need a model that Keras can save: {error}") from error
    except UserError as error:
        # The model that `train` returns still predicts and exports.
        log.warning("As things stand, `load` will not open this run. %s", error)


@contextlib.contextmanager
def stops_explained(folder: RunFolder, workers: Workers) -> Iterator[None]:
    """Surrounds a whole run, so that its folder is free again before a signal ends the program."""
    try:
        with file_errors_explained():
            yield
    except Interrupted as interruption:
        log.info("To go on, run the same command with --out %s.", folder.path)
        interruption.deliver()
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(
            "The device has run out of memory. To keep the batch size, raise training.accumulation "
            "or set training.recompute=true; a run may resume with those changed."
        ) from error
    except LOST_WORKER as error:
        if workers.count == 1:
            raise
        raise UserError(
            "Contact with another worker was lost. Start them all again, and the run resumes. "
            f"TensorFlow says: {cause_of(error)}"
        ) from error
