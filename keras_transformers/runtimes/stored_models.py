"""Rebuilding a Keras model that was stored, without running any code stored with it."""

import contextlib
import zipfile
from collections.abc import Iterator
from typing import Any

import keras

from keras_transformers.errors import UserError


@contextlib.contextmanager
def rebuilding(source: object) -> Iterator[None]:
    """Surrounds a call of Keras that loads the model in `source`, and explains its failure."""
    # A model saved before its class was registered knows the class by its bare name.
    bare_names = {
        name.partition(">")[2]: registered
        for name, registered in keras.saving.get_custom_objects().items()
        if not name.startswith("keras_transformers>")
    }
    try:
        with keras.saving.custom_object_scope(bare_names):
            yield
    except (TypeError, ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        cause: BaseException = error
        while cause.__context__ is not None:
            cause = cause.__context__
        raise UserError(
            f"Cannot rebuild the Keras model in {source}: {str(cause).partition('. ')[0][:500]}.\n"
            "Loading never runs stored code, so classes of your own must be imported and "
            "registered first, and Lambda layers are refused."
        ) from error


def model_config(model: keras.Model) -> dict[str, Any]:
    """What rebuilds the model, without its optimiser and loss."""
    config = keras.saving.serialize_keras_object(model)
    config.pop("compile_config", None)
    return config


def model_from_config(config: dict[str, Any], source: object) -> keras.Model:
    with rebuilding(source):
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
