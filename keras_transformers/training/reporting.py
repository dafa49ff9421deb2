"""Callbacks that report on a run: on the terminal, to TensorBoard and to a history file."""

import datetime
import json
from pathlib import Path
from typing import Any

import keras
import rich.console
import rich.progress
import tensorflow as tf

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

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        schedule = self._schedule
        left = schedule.seconds_left
        eta = "?" if left is None else datetime.timedelta(seconds=round(left))
        text = f"{schedule.progress:4.0%}  step {schedule.step}  loss {logs['loss']:.3f}  ETA {eta}"
        self._bar.update(self._row, completed=schedule.progress, description=text)
        if self._bar.disable and schedule.seconds >= self._next_line:
            self._next_line = schedule.seconds + SECONDS_BETWEEN_LINES
            log.info(text)

    def on_test_begin(self, logs: Any = None) -> None:
        self._bar.update(self._row, description=f"{self._schedule.progress:4.0%}  validating")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = "  ".join(f"{name} {value:.4f}" for name, value in logs.items())
        log.info("After step %d: %s", self._schedule.step, scores)


class History(keras.callbacks.Callback):
    """Writes every step to TensorBoard, and every validation there and to a JSON Lines file."""

    def __init__(self, schedule: Schedule, history_file: Path, tensorboard_folder: Path) -> None:
        super().__init__()
        self._schedule = schedule
        self._history_file = history_file
        self._writer = tf.summary.create_file_writer(str(tensorboard_folder))

    def _scalars(self, group: str, logs: dict[str, float]) -> None:
        with self._writer.as_default(step=self._schedule.step):
            for name, value in logs.items():
                tf.summary.scalar(f"{group}/{name}", value)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._scalars("train", logs)

    def on_test_end(self, logs: Any = None) -> None:
        self._scalars("validation", logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._writer.flush()
        record = {"step": self._schedule.step, "seconds": round(self._schedule.seconds, 1), **logs}
        with self._history_file.open("a", encoding="utf-8") as history:
            print(json.dumps(record), file=history)

    def on_train_end(self, logs: Any = None) -> None:
        self._writer.close()
