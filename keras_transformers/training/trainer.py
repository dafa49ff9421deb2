"""The one training loop. It knows no task, and drives ordinary Keras callbacks."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.training.schedule import Schedule
from keras_transformers.training.steps import NonFiniteError, Steps


def run_loop(
    model: keras.Model,
    steps: Steps,
    schedule: Schedule,
    batches: Iterator[Any],
    validation: tf.distribute.DistributedDataset | None,
    periods: int,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    """Trains in `periods` equal parts, validating after each. Callbacks see them as epochs."""
    hooks = keras.callbacks.CallbackList(
        list(callbacks), model=model, epochs=periods, verbose=0, steps=None
    )
    model.stop_training = False
    # Keras's TensorBoard callback reads this, which a model has only once it is compiled.
    model.optimizer = getattr(model, "optimizer", None)
    logs: dict[str, float] = {}
    hooks.on_train_begin()
    schedule.start()
    ends = [(index + 1) / periods for index in range(periods)]
    period = 0
    while schedule.progress < 1 and not model.stop_training:
        hooks.on_epoch_begin(period)
        # A slow step or validation can use up a whole period of a timed run.
        boundary = next(end for end in ends if end > schedule.progress)
        losses: list[float] = []
        while schedule.progress < boundary and not model.stop_training:
            hooks.on_train_batch_begin(len(losses))
            step_logs = _step(steps, schedule, next(batches))
            hooks.on_train_batch_end(len(losses), step_logs)
            losses.append(step_logs["loss"])
        logs = {"loss": statistics.fmean(losses)} if losses else {}
        if validation is not None:
            hooks.on_test_begin()
            scores = steps.validate(validation)
            hooks.on_test_end(scores)
            logs |= {f"val_{name}": value for name, value in scores.items()}
        hooks.on_epoch_end(period, logs)
        period += 1
    hooks.on_train_end(logs)


def _step(steps: Steps, schedule: Schedule, batch: Any) -> dict[str, float]:
    try:
        logs = steps.train(batch, schedule.rate_factor())
    except NonFiniteError as error:
        raise UserError(
            f"Training stopped at step {schedule.step + 1}: {error}. Any checkpoints are from "
            "before that. Try a lower optimizer.learning_rate, or set optimizer.clip_norm. With "
            "batches of your own, look for NaN and for labels out of range."
        ) from None
    schedule.advance()
    return logs
