"""The training loop. It knows no task, and drives ordinary Keras callbacks."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.training.averaging import Averaging
from keras_transformers.training.checkpoints import Checkpoints
from keras_transformers.training.interrupts import Interrupted, Interrupts
from keras_transformers.training.schedule import Schedule
from keras_transformers.training.steps import NonFiniteError, Steps
from keras_transformers.training.validation import Validation
from keras_transformers.training.workers import Workers


@dataclasses.dataclass
class Period:
    """The stretch before the next validation, which comes when the progress reaches `end`."""

    end: float
    steps: int = 0
    total_loss: float = 0.0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """A line for each earlier period."""


@dataclasses.dataclass
class Trainer:
    """Trains in `periods` equal parts, validating after each. Callbacks see them as epochs.

    A part with fewer than `least_steps` is joined to the next.
    """

    model: keras.Model
    steps: Steps
    head_only: Steps
    validation: Validation | None
    main_score: str
    schedule: Schedule
    averaging: Averaging
    period: Period
    periods: int
    least_steps: float
    checkpoints: Checkpoints
    workers: Workers
    hooks: keras.callbacks.CallbackList
    interrupts: Interrupts
    _can_save: bool = False
    """False before the first step and during any, when the weights and the counts may disagree."""

    def run(self, batches: Iterator[Any]) -> None:
        self.model.stop_training = False
        # Keras's TensorBoard callback reads this, which a model has only once it is compiled.
        self.model.optimizer = getattr(self.model, "optimizer", None)
        self.hooks.on_train_begin()
        self.schedule.start()
        logs: dict[str, float] = {}
        try:
            while self.period.end <= 1 and not self.model.stop_training:
                logs = self._run_period(batches)
        except BaseException:
            if self._can_save and self.workers.is_chief:
                self._save_before_stopping()
            raise
        self.hooks.on_train_end(logs)

    def _save_before_stopping(self) -> None:
        try:
            self.checkpoints.save()
        except UserError as error:
            log.warning("%s The checkpoint before that one is whole.", error)
        else:
            log.info("Saved after step %d.", self.schedule.position.step)

    def _run_period(self, batches: Iterator[Any]) -> dict[str, float]:
        period, position = self.period, self.schedule.position
        self.hooks.on_epoch_begin(number := len(period.history))
        while position.progress < period.end and not self.model.stop_training:
            self._step(next(batches))
        logs = {"loss": period.total_loss / period.steps} if period.steps else {}
        logs |= {f"val_{name}": value for name, value in self._scores().items()}
        self._close_period(logs)
        self.hooks.on_epoch_end(number, logs)
        self._agree()
        return logs

    def _step(self, batch: Any) -> None:
        period, position = self.period, self.schedule.position
        steps = self.head_only if self.schedule.is_for_head else self.steps
        self.hooks.on_train_batch_begin(number := period.steps)
        with self._changing():
            try:
                logs = steps.train(batch, self.schedule.rate_factor(), position.step)
            except NonFiniteError as error:
                raise UserError(
                    f"Training stopped at step {position.step + 1}: {error}. Any checkpoints are "
                    "from before that."
                ) from None
            # The chief's clock decides, in a run of some minutes.
            self.schedule.advance(agree=lambda progress: self.workers.chiefs([progress])[0])
            period.steps, period.total_loss = number + 1, period.total_loss + logs["loss"]
            # The head's steps are too fast to count.
            counted = min(period.steps, max(position.step - self.schedule.head_steps, 0))
            if counted < self.least_steps:
                period.end = min(self._next_end(), 1.0)
            self.averaging.after_step(position.progress)
        self.hooks.on_train_batch_end(number, logs)
        self._agree()
        if self.workers.is_chief:
            with self._changing():
                self.checkpoints.save_if_due()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """If this fails, the last checkpoint stays as it is."""
        self._can_save = False
        yield
        self._can_save = True

    def _agree(self) -> None:
        """What stops one worker stops them all, at the same step."""
        own = self.interrupts.received, self.model.stop_training
        signal, stops = self.workers.exchange(*own).max(axis=0)
        self.model.stop_training = bool(stops)
        if signal:
            raise Interrupted(int(signal))

    def _scores(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        self.hooks.on_test_begin()
        scores = self.validation.scores(before_each_batch=self._agree)
        scores = dict(zip(scores, self.workers.chiefs([*scores.values()]), strict=True))
        self.hooks.on_test_end(scores)
        return scores

    def _next_end(self) -> float:
        # A slow step or validation can use up a whole period of a timed run.
        ends = ((at + 1) / self.periods for at in range(self.periods + 1))
        return next(end for end in ends if end > self.schedule.position.progress)

    def _close_period(self, logs: dict[str, float]) -> None:
        period, position = self.period, self.schedule.position
        # Without validation data, every model ties.
        score = logs.get(f"val_{self.main_score}", 0.0)
        with self._changing():
            position.seconds = self.schedule.seconds
            period.history.append(
                {"step": position.step, "seconds": round(position.seconds, 1), **logs}
            )
            period.steps, period.total_loss = 0, 0.0
            period.end = self._next_end()
            if self.workers.is_chief:
                by_class = self.validation.by_class if self.validation else {}
                self.checkpoints.save_validated(period.history, score, by_class, period.end > 1)
