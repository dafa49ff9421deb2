"""A task is a model with everything around it: data, pre- and postprocessing, loss and metric."""

import re
from collections.abc import Callable
from typing import Any

import keras

from keras_transformers.data.augmentation import Augmentation
from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.data.mask_augmentation import MaskAugmentation
from keras_transformers.data.vocabulary import Vocabulary
from keras_transformers.errors import UserError, suggestion
from keras_transformers.tasks.classification import Classification
from keras_transformers.tasks.detection import Detection
from keras_transformers.tasks.segmentation import Segmentation
from keras_transformers.tasks.task import Task
from keras_transformers.tasks.translation import Translation

__all__ = [
    "TASKS",
    "Augmentation",
    "BoxAugmentation",
    "Classification",
    "Detection",
    "MaskAugmentation",
    "Segmentation",
    "Task",
    "Translation",
    "Vocabulary",
]

TASKS: dict[str, type[Task]] = {
    task.kind: task for task in (Classification, Detection, Segmentation, Translation)
}
PLAIN_NAME = re.compile(r"\w+\.\w+")


def stored_description(task: Task) -> dict[str, Any]:
    """The task's description, with the names of the files that are stored beside it."""
    return task.describe() | ({"files": list(task.files())} if task.files() else {})


def from_description(
    description: Any,
    source: object,
    read_file: Callable[[str], bytes],
    model: keras.Model | None = None,
) -> Task:
    """The task that `stored_description` recorded in the file `source`."""
    settings = dict(description) if isinstance(description, dict) else {}
    kind = str(settings.pop("kind", None))
    if kind not in TASKS:
        raise UserError(f"{source} is for an unknown task, {kind!r}. {suggestion(kind, TASKS)}")
    names = settings.pop("files", [])
    if not isinstance(names, list) or not all(PLAIN_NAME.fullmatch(str(name)) for name in names):
        raise UserError(f"{source} may name only files beside itself, not {names!r}.")
    files = {name: read_file(name) for name in names}
    return TASKS[kind].from_description(settings, files, source, model)
