"""Builds or adapts a model from a recipe's `model` section, and explains what is wrong with it."""

from typing import Any

import keras

from keras_transformers import models
from keras_transformers.errors import UserError, suggestion
from keras_transformers.layers.base import constructor_arguments


def family_of(name: str, *families: str) -> str:
    """Which of these model classes, by name, has the preset."""
    known = {preset: family for family in families for preset in models.PRESETS[family]}
    if name not in known:
        raise UserError(
            f"model.preset: no preset {name!r} for this task. {suggestion(name, known)}"
        )
    return known[name]


def preset(family: str, name: str) -> dict[str, Any]:
    return models.PRESETS[family_of(name, family)][name]


def new_model(family: str, name: str, options: dict[str, Any], **from_data: Any) -> keras.Model:
    arguments, model_class = preset(family, name), getattr(models, family)
    _check_names(model_class, options)
    try:
        return model_class(**{**arguments, **options, **from_data})
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot build {name} with model.options {options}: {error}") from error


def backbone_model(model: keras.Model, family: type, options: dict[str, Any]) -> keras.Model:
    """The model that `model.backbone` names, if it can be one."""
    if not isinstance(model, family):
        raise UserError(
            f"This recipe's backbone must be a {family.__name__}, not a {type(model).__name__}. "
            "For another, build a model around it and pass that as `task`."
        )
    if "backbone" in options:
        raise UserError("model.backbone, or --from, sets the backbone; model.options cannot.")
    return model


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
        if name in ("num_classes", "image_size", "vocabulary_size", "pad_id"):
            raise UserError(f"model.options: {name} comes from the data and the `data` section.")
