"""Saves a run's models, and all that it needs to go on as if it had never stopped."""

import dataclasses
import json
import shutil
import time
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_transformers.errors import UserError
from keras_transformers.storage import parse_json, reading, staged, versioned_json, write_text
from keras_transformers.training.run_folder import RunFolder
from keras_transformers.training.validation import ByClass

# Unless the recipe says how often, a run saves as often as this share of its time allows.
SHARE_SPENT_SAVING = 0.02
SHORTEST_WAIT, LONGEST_WAIT = 60.0, 600.0


class Checkpoints:
    """Only the chief's are saved. Every file is replaced in one step, and the state comes last.

    Args:
        variables: What else is trained along with the model's weights.
        records: Dataclasses, by name, whose fields are JSON or lists of arrays.
    """

    def __init__(
        self,
        folder: RunFolder,
        model: keras.Model,
        variables: Sequence[keras.Variable],
        records: Mapping[str, Any],
        minutes_between: float | None,
    ) -> None:
        self._folder, self._model, self._records = folder, model, records
        self._variables = [*model.weights, *variables]
        self._minutes_between = minutes_between
        self._saved_at, self._saving_took = time.monotonic(), 0.0

    def save_if_due(self) -> None:
        wait = min(max(self._saving_took / SHARE_SPENT_SAVING, SHORTEST_WAIT), LONGEST_WAIT)
        if self._minutes_between is not None:
            wait = 60 * self._minutes_between
        if time.monotonic() - self._saved_at >= wait:
            self.save()

    def save(self, best_score: float | None = None, with_state: bool = True) -> None:
        start = time.monotonic()
        self._save_model(best_score)
        if with_state:
            self._save_state()
            self._saved_at = time.monotonic()
            self._saving_took = self._saved_at - start

    def save_validated(
        self, history: list[dict[str, float]], score: float, by_class: ByClass, is_last: bool
    ) -> None:
        """The state is several times the model's size, so validations that come fast go without."""
        is_cheap = self._saving_took <= SHARE_SPENT_SAVING * (time.monotonic() - self._saved_at)
        write_text(self._folder.history, "".join(f"{json.dumps(line)}\n" for line in history))
        # A tie goes to the later model, which has had more of the schedule.
        is_best = not self._folder.best.exists() or score >= self._best_score()
        self.save(np.nan_to_num(score) if is_best else None, with_state=is_cheap and not is_last)
        if is_best:
            scores = {"step": history[-1]["step"], "by_class": by_class}
            write_text(self._folder.best_scores, versioned_json("run folder", scores))

    def _best_score(self) -> float:
        """It is in the file itself, which may be newer than the state that a run resumed from."""
        with reading(path := self._folder.best), path.open("rb") as file:
            is_whole = zipfile.is_zipfile(file)
            return float((is_whole and zipfile.ZipFile(file).comment) or "-inf")

    def _save_model(self, best_score: float | None) -> None:
        if broken := [x.path for x in self._model.weights if not np.isfinite(x.numpy()).all()]:
            raise UserError(f"Training stopped, and saved nothing more: {broken[0]} is not finite.")
        with staged(self._folder.last) as draft:
            try:
                self._model.save(draft)
            except RuntimeError as error:
                # That is what HDF5 raises when the disk is full.
                raise OSError(str(error)) from error
            if best_score is not None:
                with (
                    staged(self._folder.best) as copy,
                    zipfile.ZipFile(shutil.copyfile(draft, copy), "a") as archive,
                ):
                    archive.comment = repr(float(best_score)).encode()

    def _save_state(self) -> None:
        arrays: dict[str, Any] = {f"variable_{at}": x for at, x in enumerate(self._variables)}

        def by_name(array: np.ndarray) -> dict[str, str]:
            arrays[name := f"array_{len(arrays)}"] = array
            return {"array": name}

        values = {name: vars(record) for name, record in self._records.items()}
        values = json.loads(json.dumps(values, default=by_name))
        values["variables"] = len(self._variables)
        with staged(self._folder.state) as draft:
            np.savez(draft, values=versioned_json("training state", values).encode(), **arrays)
        self._folder.mark("has_state")

    def restore(self) -> bool:
        """Whether there was a state to restore."""
        if not (path := self._folder.state).exists():
            return False
        try:
            with reading(path), path.open("rb") as file, np.load(file) as arrays:
                self._restore_from(arrays)
        except UserError:
            raise
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise UserError(
                f"{path} is damaged: {error}. Start a new run with --from {self._folder.last}."
            ) from error
        return True

    def _restore_from(self, arrays: Mapping[str, np.ndarray]) -> None:
        def by_name(entry: dict[str, Any]) -> Any:
            return arrays[entry["array"]] if list(entry) == ["array"] else entry

        path = self._folder.state
        values = parse_json(arrays["values"].item(), path, "training state", by_name)
        refusal = UserError(f"{path} is of another model. Choose another --out.")
        if values["variables"] != len(self._variables):
            raise refusal
        for at, variable in enumerate(self._variables):
            if (stored := arrays[f"variable_{at}"]).shape != tuple(variable.shape):
                raise refusal
            variable.assign(stored)
        # A state from before there were steps for the head lacks this.
        values["position"].setdefault("curve_start", 0.0)
        for name, record in self._records.items():
            for field in dataclasses.fields(record):
                setattr(record, field.name, values[name][field.name])
