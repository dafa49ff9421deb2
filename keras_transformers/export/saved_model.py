"""Writes a SavedModel for TensorFlow Serving."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_transformers.export.server_rules import check_needs_no_xla, write_warm_up
from keras_transformers.runtimes import KerasRuntime
from keras_transformers.runtimes.precision import computing_in, stored_form, weights_cast_once
from keras_transformers.runtimes.saved_model import (
    DESCRIPTION_PATH,
    NETWORK_SIGNATURE,
    SERVING_SIGNATURE,
    TENSORS_SIGNATURE,
)
from keras_transformers.runtimes.stored_models import model_config
from keras_transformers.storage import versioned_json, write_bytes, write_text
from keras_transformers.tasks import Task, stored_description


def write_saved_model(task: Task, folder: Path, name: str, precision: str, xla: bool) -> None:
    """`name` is the model's on the server."""
    graphs = KerasRuntime(task, xla)
    # The server can batch only requests of one shape, and `network` may take many.
    fixed = tf.function(lambda inputs: graphs.network_graph(inputs), autograph=False)
    with computing_in(task.model, precision), weights_cast_once(task.model, precision):
        signatures = {
            SERVING_SIGNATURE: graphs.serving_graph.get_concrete_function(),
            NETWORK_SIGNATURE: graphs.network_graph.get_concrete_function(),
            TENSORS_SIGNATURE: fixed.get_concrete_function(task.fixed_specs()),
        }
        save_signatures(task.model, signatures, folder, task.resources())
        transposed = [at for at, weight in enumerate(task.model.weights) if stored_form(weight)[1]]
    if not xla:
        check_needs_no_xla(folder)
    description = {
        "precision": precision,
        "task": stored_description(task),
        "model": _config(task.model),
        "transposed_weights": transposed,
    }
    write_text(folder / DESCRIPTION_PATH, versioned_json("export", description))
    for file, content in task.files().items():
        write_bytes(folder / DESCRIPTION_PATH.parent / file, content)
    write_warm_up(task, folder, name)


def save_signatures(
    model: keras.Model, signatures: dict[str, Any], folder: Path, resources: Sequence[Any] = ()
) -> None:
    module = tf.Module()
    module.resources = list(resources)
    # In the order of `model.weights`, which lets a Keras model be rebuilt from the export.
    module.weights = [stored_form(weight)[0] for weight in model.weights]
    weights = set(map(id, model.weights))
    module.random_state = [state.value for state in model.variables if id(state) not in weights]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)


def _config(model: keras.Model) -> dict[str, Any] | None:
    """The architecture as JSON. A model that cannot give it can still be served."""
    try:
        return json.loads(json.dumps(model_config(model)))
    except NotImplementedError, TypeError, ValueError:
        return None
