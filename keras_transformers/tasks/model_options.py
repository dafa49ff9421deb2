"""Builds or adapts a model from a recipe's `model` section, and explains what is wrong with it."""

from typing import Any

import keras

from keras_transformers import models
from keras_transformers.errors import UserError, suggestion
from keras_transformers.layers.base import constructor_arguments


def new_model(preset: str, options: dict[str, Any], **from_data: Any) -> keras.Model:
    families = {name: family for family, names in models.PRESETS.items() for name in names}
    if preset not in families:
        raise UserError(f"model.preset: no preset {preset!r}. {suggestion(preset, families)}")
    model_class = getattr(models, families[preset])
    _check_names(model_class, options)
    try:
        return model_class.from_preset(preset, **{**options, **from_data})
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot build {preset} with model.options {options}: {error}") from error


def adapted_model(model: keras.Model, options: dict[str, Any], **from_data: Any) -> keras.Model:
    """A copy from `model.adapted`, or the model itself if nothing is to change."""
    if not options and not from_data:
        return model
    if not hasattr(model, "adapted"):
        raise UserError(
            f"This run needs a model with {options | from_data}, and a {type(model).__name__} of "
            "your own cannot be changed for you. Build one that fits and pass it as `task`."
        )
    _check_names(type(model), options)
    try:
        return model.adapted(**{**options, **from_data})
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot apply model.options {options}: {error}") from error


def _check_names(model_class: type, options: dict[str, Any]) -> None:
    known = constructor_arguments(model_class)
    for name in options:
        if name not in known:
            raise UserError(f"model.options: unknown key {name!r}. {suggestion(name, known)}")
        if name in ("num_classes", "image_size"):
            raise UserError(f"model.options: {name} comes from the data and the `data` section.")
