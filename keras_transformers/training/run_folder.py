"""The folder that a run writes and that `load` reads. docs/formats.md describes it."""

import math
import time
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_transformers import tasks
from keras_transformers.errors import UserError
from keras_transformers.runtimes.stored_models import rebuilding
from keras_transformers.storage import (
    read_bytes,
    read_json,
    staged,
    versioned_json,
    write_bytes,
    write_text,
)
from keras_transformers.training.held_out import HeldOut
from keras_transformers.training.recipe import Recipe

SECONDS_BETWEEN_CHECKPOINTS = 600


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = path / "run.json"
        self.best = path / "best.keras"
        self.last = path / "last.keras"
        self.history = path / "history.jsonl"
        self.tensorboard = path / "tensorboard"

    def exists(self) -> bool:
        return self.description.is_file()

    def check_free(self) -> None:
        """A run may use a new or empty folder, or that of a run that saved nothing."""
        if self.best.exists() or self.last.exists():
            raise UserError(
                f"{self.path} already holds a trained run. Choose another --out; to go on from "
                f"its weights, add --from {self.path}."
            )
        if self.path.is_file() or (not self.exists() and any(self.path.glob("[!.]*"))):
            raise UserError(f"{self.path} is not an empty folder. Choose another --out.")

    def create(
        self, task: tasks.Task, recipe: Recipe, minutes: float | None, held_out: HeldOut
    ) -> None:
        description = {
            "task": tasks.stored_description(task),
            "minutes": minutes,
            "held_out": held_out,
        }
        write_text(self.description, versioned_json("run folder", description))
        write_text(self.path / "recipe.yaml", recipe.to_yaml())
        for name, content in task.files().items():
            write_bytes(self.path / name, content)
        # Left by a run that saved nothing; its curves would mix with the new ones.
        for events in self.tensorboard.glob("events.out.tfevents.*"):
            events.unlink()

    def load(self, checkpoint: Path | None = None) -> tuple[tasks.Task, HeldOut]:
        """The task with `checkpoint`, else the best one, else the last; and what was held out."""
        description = read_json(self.description, "run folder")
        path = checkpoint or next((path for path in (self.best, self.last) if path.is_file()), None)
        if path is None:
            raise UserError(f"The run in {self.path} has saved no checkpoint yet.")
        if not zipfile.is_zipfile(path):
            raise UserError(f"{path} is damaged or incomplete.")
        with rebuilding(path):
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
        task = tasks.from_description(
            description.get("task"),
            self.description,
            lambda name: read_bytes(self.path / name),
            model,
        )
        return task, description.get("held_out", {})


class Checkpoints(keras.callbacks.Callback):
    """Keeps `last.keras` fresh, and `best.keras` at the highest validation score."""

    def __init__(self, folder: RunFolder, score_name: str) -> None:
        super().__init__()
        self._folder = folder
        self._score_name = f"val_{score_name}"
        self._best_score = -math.inf
        self._saved_at = time.monotonic()
        self._has_unsaved_steps = False

    def save_last(self) -> None:
        if self._has_unsaved_steps:
            self._save(self._folder.last)
            self._saved_at, self._has_unsaved_steps = time.monotonic(), False

    def _save(self, path: Path) -> None:
        with staged(path) as draft:
            self.model.save(draft)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._has_unsaved_steps = True
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            self.save_last()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.save_last()
        # A tie goes to the later model, which has had more of the schedule. Without validation
        # data every model ties.
        if (score := logs.get(self._score_name, 0.0)) >= self._best_score:
            self._best_score = score
            self._save(self._folder.best)
