"""What the tasks whose input is an image have in common."""

from collections.abc import Sequence
from typing import Any

from keras_transformers.data.decoding import UNREADABLE
from keras_transformers.data.image_inputs import image_inputs, synthetic_images
from keras_transformers.data.inputs import Input
from keras_transformers.errors import UserError
from keras_transformers.tasks.task import Task


class ImageTask(Task):
    input_name = "image_bytes"
    unreadable = UNREADABLE

    def inputs(self, inputs: Any) -> list[Input]:
        return image_inputs(inputs)

    def sample_inputs(self, count: int) -> list[bytes]:
        return synthetic_images(count)


def checked_class_ids(class_ids: Sequence[int] | None, labels: Sequence[str]) -> list[int]:
    """They default to each label's index."""
    ids = [*map(int, range(len(labels)) if class_ids is None else class_ids)]
    if not len(ids) == len(set(ids)) == len(labels):
        raise UserError("`class_ids` must hold one distinct number for each label.")
    return ids
