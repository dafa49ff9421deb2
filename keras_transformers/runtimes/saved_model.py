"""Runs an exported SavedModel."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_transformers import tasks
from keras_transformers.errors import UserError
from keras_transformers.layers.base import all_layers
from keras_transformers.runtimes.inert_graph import check_inert
from keras_transformers.runtimes.keras_runtime import KerasRuntime
from keras_transformers.runtimes.precision import TOLERANCES
from keras_transformers.runtimes.runtime import DESCRIPTION_FILE, Runtime, to_arrays
from keras_transformers.runtimes.stored_models import model_from_config, rebuilding
from keras_transformers.storage import exists, read_bytes, read_json
from keras_transformers.tasks.task import Arrays, Task, Tensors

SERVING_SIGNATURE = "serving_default"
NETWORK_SIGNATURE = "network"
TENSORS_SIGNATURE = "tensors"
DESCRIPTION_PATH = Path("assets.extra", DESCRIPTION_FILE)


def version_folders(folder: Path) -> list[Path]:
    """What a model server takes for versions, oldest first."""
    children = folder.iterdir() if folder.is_dir() else ()
    numbered = [child for child in children if child.name.isdecimal()]
    return sorted(numbered, key=lambda child: int(child.name))


def newest_version(folder: Path) -> Path | None:
    """The SavedModel that `folder` is, or the newest one in it."""
    candidates = (folder, *reversed(version_folders(folder)))
    return next((path for path in candidates if exists(path / "saved_model.pb")), None)


class SavedModelRuntime:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        path = folder / DESCRIPTION_PATH
        if not path.is_file():
            raise UserError(
                f"{folder} was not exported by keras-transformers: it has no {DESCRIPTION_PATH}, "
                "so its labels and preprocessing are unknown."
            )
        self._description = read_json(path, "export")
        self.task = self._stored_task()
        check_inert(folder / "saved_model.pb")
        try:
            self._module = tf.saved_model.load(str(folder))
        except (OSError, ValueError, IndexError, tf.errors.OpError) as error:
            raise UserError(f"{folder} is damaged or incomplete: {error}") from error

    def _stored_task(self, model: keras.Model | None = None) -> Task:
        path = self._folder / DESCRIPTION_PATH
        return tasks.from_description(
            self._description.get("task"), path, lambda name: read_bytes(path.parent / name), model
        )

    def batches(self, raw: Sequence[bytes]) -> Iterable[list[int]]:
        return self.task.serving_batches(raw)

    def serve(self, raw: Sequence[bytes]) -> Arrays:
        inputs = {self.task.input_name: tf.constant(list(raw), tf.string)}
        return to_arrays(self._module.signatures[SERVING_SIGNATURE](**inputs))

    def network(self, inputs: Tensors) -> Arrays:
        return to_arrays(self._module.signatures[NETWORK_SIGNATURE](**inputs))

    def keras_task(self) -> Task:
        return self._rebuilt_task

    def configured(self, **options: Any) -> Runtime:
        if self.task.configured(**options).describe() == self.task.describe():
            return self
        # The graph has its options built in, but the model that it was made from has not.
        return KerasRuntime(self.keras_task().configured(**options))

    @functools.cached_property
    def _rebuilt_task(self) -> Task:
        if self._description.get("model") is None:
            raise UserError(
                f"{self._folder} can predict, but its Keras model cannot be rebuilt: the model had "
                "no working `get_config`. Start from the model that was exported."
            )
        model = model_from_config(self._description["model"], self._folder)
        with rebuilding(self._folder):
            arrays = [weight.numpy() for weight in self._module.weights]
            for place in self._description.get("transposed_weights", ()):
                arrays[place] = arrays[place].T
            pairs = zip(arrays, model.weights, strict=True)
            model.set_weights([array.astype(own.dtype) for array, own in pairs])
        for layer in all_layers(model):
            # `Normalization`, for one, computes with copies of its weights.
            if hasattr(layer, "finalize_state"):
                layer.finalize_state()
        task = self._stored_task(model)

        inputs = task.preprocess(tf.constant(task.sample_inputs(1)))
        difference = task.disagreement(inputs, self.network(inputs))
        if not difference <= TOLERANCES[self._description["precision"]]:
            raise UserError(
                f"{self._folder} can predict, but the Keras model rebuilt from it gives other "
                "results: some layer keeps state outside its config and weights. Start from the "
                "model that was exported."
            )
        return task
