"""Callbacks that report on a run: on the terminal and to TensorBoard."""

import contextlib
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import rich.console
import rich.progress
import tensorflow as tf

from keras_transformers.data.graph_errors import cause_of
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.training.schedule import Schedule

SECONDS_BETWEEN_LINES = 30


class ProgressBar(keras.callbacks.Callback):
    """A bar on a terminal, and a line now and then in a log file. Use it as a context manager."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._schedule = schedule
        console = rich.console.Console(stderr=True)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=30),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._row = self._bar.add_task("first step", total=1.0)
        self._next_line = 0.0

    def __enter__(self) -> ProgressBar:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        schedule, at = self._schedule, self._schedule.position
        left = schedule.seconds_left
        eta = "?" if left is None else datetime.timedelta(seconds=round(left))
        text = f"{at.progress:4.0%}  step {at.step}  loss {logs['loss']:.3f}  ETA {eta}"
        self._bar.update(self._row, completed=at.progress, description=text)
        if self._bar.disable and schedule.seconds >= self._next_line:
            self._next_line = schedule.seconds + SECONDS_BETWEEN_LINES
            log.info(text)

    def on_test_begin(self, logs: Any = None) -> None:
        self._bar.update(
            self._row, description=f"{self._schedule.position.progress:4.0%}  validating"
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = "  ".join(f"{name} {value:.4f}" for name, value in logs.items())
        log.info("After step %d: %s", self._schedule.position.step, scores)


class Curves(keras.callbacks.Callback):
    """Writes every step and every validation to TensorBoard. Use it as a context manager."""

    def __init__(self, schedule: Schedule, folder: Path) -> None:
        super().__init__()
        self._position, self._folder = schedule.position, folder
        with self._writing():
            self._writer = tf.summary.create_file_writer(str(folder))

    def __enter__(self) -> Curves:
        return self

    def __exit__(self, *exception: object) -> None:
        # If the disk is full, the error that is on its way says so.
        with contextlib.suppress(tf.errors.OpError):
            self._writer.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            cause = cause_of(error).rpartition("; ")[2]
            raise UserError(f"Cannot write into {self._folder}: {cause}") from error

    def _scalars(self, group: str, logs: dict[str, float]) -> None:
        with self._writing(), self._writer.as_default(step=self._position.step):
            for name, value in logs.items():
                tf.summary.scalar(f"{group}/{name}", value)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._scalars("train", logs)

    def on_test_end(self, logs: Any = None) -> None:
        self._scalars("validation", logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        with self._writing():
            self._writer.flush()
