"""A task is a model with everything around it: data, pre- and postprocessing, loss and metric."""

from typing import Any

import keras

from keras_transformers.data.augmentation import Augmentation
from keras_transformers.errors import UserError, suggestion
from keras_transformers.tasks.classification import Classification
from keras_transformers.tasks.task import Task

__all__ = ["TASKS", "Augmentation", "Classification", "Task", "from_description"]

TASKS: dict[str, type[Task]] = {task.kind: task for task in (Classification,)}


def from_description(description: Any, source: object, model: keras.Model | None = None) -> Task:
    """The task that `Task.describe` recorded in the file `source`."""
    settings = dict(description) if isinstance(description, dict) else {}
    kind = str(settings.pop("kind", None))
    if kind not in TASKS:
        raise UserError(f"{source} is for an unknown task, {kind!r}. {suggestion(kind, TASKS)}")
    return TASKS[kind].from_description(settings, source, model)
