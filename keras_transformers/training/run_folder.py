"""The folder that a run writes and that `load` reads. docs/formats.md describes it."""

import contextlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_transformers import tasks
from keras_transformers.blank_weights import weights_left_blank
from keras_transformers.data.folders import children
from keras_transformers.errors import FolderTakenError, UserError
from keras_transformers.runtimes.stored_models import model_config, rebuilding
from keras_transformers.storage import (
    exists,
    local_copy,
    read_bytes,
    read_json,
    remove_dead_drafts,
    versioned_json,
    write_bytes,
    write_text,
    writing,
)
from keras_transformers.training.data import RunData
from keras_transformers.training.folder_lock import locked
from keras_transformers.training.folder_names import STATE_FILE
from keras_transformers.training.held_out import HeldOut
from keras_transformers.training.recipe import Recipe, parse_recipe
from keras_transformers.training.workers import Workers

EVENTS_PREFIX = "events.out.tfevents."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = path / "run.json"
        self.best = path / "best.keras"
        self.last = path / "last.keras"
        self.state = path / STATE_FILE
        self.history = path / "history.jsonl"
        self.best_scores = path / "best.json"
        self.report = path / "report.html"
        self.tensorboard = path / "tensorboard"

    def exists(self) -> bool:
        return exists(self.description)

    def _stored(self) -> dict[str, Any]:
        return read_json(self.description, "run folder") if self.exists() else {}

    def has_checkpoint(self) -> bool:
        return any(path.exists() for path in (self.best, self.last, self.state))

    def is_finished(self) -> bool:
        # A run that does not say could not be resumed.
        return self.has_checkpoint() and self._stored().get("is_finished", True)

    def groups_match_any_backbone(self) -> bool:
        return self._stored().get("groups_match_any_backbone", False)

    @contextlib.contextmanager
    def claimed(self, workers: Workers, can_repeat: bool) -> Iterator[None]:
        """With `can_repeat`, a finished run may turn out to be the one that is asked for."""
        with contextlib.ExitStack() as stack:
            with workers.together():
                if self.is_finished() and not (can_repeat and "recipe" in self._stored()):
                    raise self._taken("a trained run")
                if self._stored().get("has_state") and self._lacks_only_the_state():
                    raise self._taken(f"a run that cannot resume without its {self.state.name}")
                is_foreign = self.path.exists() and not self.exists()
                if is_foreign and (self.path.is_file() or children(self.path)):
                    raise UserError(f"{self.path} is not an empty folder. Choose another --out.")
                if workers.is_chief:
                    stack.enter_context(locked(self.path))
                    remove_dead_drafts(self.path)
            yield

    def _lacks_only_the_state(self) -> bool:
        return self.has_checkpoint() and not (self.state.exists() or self.is_finished())

    def _taken(self, by: str) -> UserError:
        return FolderTakenError(
            f"{self.path} already holds {by}. Choose another --out; to start from its weights, "
            f"add --from {self.path}."
        )

    def create(
        self, task: tasks.Task, recipe: Recipe, minutes: float | None, data: RunData
    ) -> None:
        self._describe(_description(task, recipe, minutes, data) | {"is_finished": False})
        write_text(self.path / "recipe.yaml", recipe.to_yaml())
        for name, content in task.files().items():
            write_bytes(self.path / name, content)
        # Left by a run that saved nothing; its curves would mix with the new ones.
        with writing(self.tensorboard):
            for path in children(self.tensorboard) if self.tensorboard.is_dir() else []:
                if path.name.startswith(EVENTS_PREFIX):
                    path.unlink()

    def _describe(self, description: dict[str, Any]) -> None:
        write_text(self.description, versioned_json("run folder", description))

    def check_same_run(
        self, task: tasks.Task, recipe: Recipe, minutes: float | None, data: RunData
    ) -> None:
        if not (stored := self._stored()):
            raise UserError(f"Every worker must see the chief's {self.path}: use a shared folder.")
        own = json.loads(json.dumps(_description(task, recipe, minutes, data)))
        changes = parse_recipe(stored.get("recipe"), self.description).changes_to(recipe)
        if stored["minutes"] != minutes:
            changes.append(f"--minutes was {stored['minutes']}, not {minutes}")
        if changes:
            raise self._taken(f"a run with another recipe: {'; '.join(changes)}")
        if stored["data"] != own["data"]:
            raise self._taken("a run on other examples, or with other labels")
        if stored.get("own_model") != own["own_model"]:
            raise self._taken("a run of another model")
        if self._task(stored).identity() != task.identity():
            raise self._taken("a run with other classes, preprocessing or vocabulary")

    def mark(self, flag: str) -> None:
        if not (stored := self._stored()).get(flag):
            self._describe(stored | {flag: True})

    def finish(self) -> None:
        self.mark("is_finished")
        with writing(self.state):
            self.state.unlink(missing_ok=True)

    def load(self, checkpoint: Path | None = None) -> tuple[tasks.Task, HeldOut]:
        """The task with `checkpoint`, else the best one, else the last; and what was held out."""
        description = self._stored()
        path = checkpoint or next((path for path in (self.best, self.last) if path.is_file()), None)
        if path is None:
            raise UserError(f"The run in {self.path} has saved no checkpoint yet.")
        with _whole(path) as local, rebuilding(path), weights_left_blank():
            model = keras.saving.load_model(local, compile=False, safe_mode=True)
        return self._task(description, model), description.get("held_out", {})

    def load_best_weights(self, model: keras.Model) -> None:
        with _whole(self.best) as local, rebuilding(self.best):
            model.load_weights(local)

    def _task(self, description: dict[str, Any], model: keras.Model | None = None) -> tasks.Task:
        return tasks.from_description(
            description.get("task"),
            self.description,
            lambda name: read_bytes(self.path / name),
            model,
        )


@contextlib.contextmanager
def _whole(checkpoint: Path) -> Iterator[Path]:
    with local_copy(checkpoint) as local:
        if not zipfile.is_zipfile(local):
            raise UserError(f"{checkpoint} is damaged or incomplete.")
        yield local


def _description(
    task: tasks.Task, recipe: Recipe, minutes: float | None, data: RunData
) -> dict[str, Any]:
    return {
        "task": tasks.stored_description(task),
        # Apart from recipe.yaml, which users edit and run.
        "recipe": recipe.model_dump(mode="json"),
        "minutes": minutes,
        "own_model": None
        if recipe.model.checkpoint or recipe.model.preset
        else _digest(task.model),
        "data": data.digests,
        "held_out": data.held_out,
        "groups_match_any_backbone": True,
    }


def _digest(model: keras.Model) -> int:
    """Of the architecture, without the numbers that Keras gives to layers as they are made."""
    text = json.dumps(model_config(model), default=str, sort_keys=True)
    return zlib.crc32(re.sub(r'_\d+(?=")|"shared_object_id": \d+', "", text).encode())
