"""What the tasks whose input is an image have in common."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from keras_transformers.data.class_names import LabelMap, match_classes
from keras_transformers.data.decoding import UNREADABLE
from keras_transformers.data.image_inputs import image_inputs, synthetic_images
from keras_transformers.data.inputs import Input
from keras_transformers.data.splits import TRAIN
from keras_transformers.errors import UserError
from keras_transformers.models import SETR, ResNet, ViT
from keras_transformers.schema import Settings
from keras_transformers.storage import user_path
from keras_transformers.tasks.task import Task


class ImageTask(Task):
    """`description_type` lists the attributes that are stored, which the constructor takes."""

    input_name = "image_bytes"
    unreadable = UNREADABLE
    description_type: ClassVar[type[Settings]]

    def __init__(
        self, model: keras.Model | None, labels: Sequence[str], class_ids: Sequence[int] | None
    ) -> None:
        super().__init__(model)
        self.labels = [str(label) for label in labels]
        self.class_ids = [*map(int, range(len(labels)) if class_ids is None else class_ids)]
        if not len(self.class_ids) == len(set(self.class_ids)) == len(labels):
            raise UserError("`class_ids` must hold one distinct number for each label.")

    def describe(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in self.description_type.model_fields}
        description = self.description_type.parse(values, self.kind.capitalize())
        return {"kind": self.kind, **description.model_dump(mode="json")}

    @classmethod
    def from_description(
        cls,
        description: dict[str, Any],
        files: dict[str, bytes],
        source: object,
        model: keras.Model | None,
    ) -> Self:
        stored = dict(cls.description_type.parse(description, source))
        steps = dict(stored.pop("preprocessing"))
        size = {"image_size": steps.pop("size")} if "size" in steps else {}
        return cls(model, **stored, **size, **steps)

    def inputs(self, inputs: Any) -> list[Input]:
        return image_inputs(inputs)

    def sample_inputs(self, count: int) -> list[bytes]:
        return synthetic_images(count)

    def align(self, examples: Any, label_map: LabelMap | None = None) -> Any:
        """Only the classes that occur in `examples` have to be the model's."""
        used = examples.used_labels()
        names = [examples.class_names[label] for label in used]
        matches = match_classes(names, examples.location, self.labels, self.class_ids, label_map)
        return examples.relabelled(
            dict(zip(used, matches, strict=True)), self.labels, self.class_ids
        )

    @classmethod
    def from_preset(
        cls, preset: str, options: dict[str, Any], examples: Any, settings: Any
    ) -> Self:
        return cls.on_backbone(None, preset, options, examples, settings)

    def _for_dataset(
        self,
        data: str | Path,
        split: str | None,
        training: bool,
        augmentation: object,
        seed: int | None,
        label_map: LabelMap | None,
    ) -> tuple[Any, int]:
        """The aligned examples and the seed that the arguments of `dataset` ask for."""
        if augmentation is not None and not training:
            raise UserError("`augmentation` applies only with `training=True`.")
        examples = self.open(user_path(data)).read(split or (TRAIN if training else None))
        return self.align(examples, label_map), random.randrange(2**30) if seed is None else seed

    def _is_known_to_fit(self, from_logits: bool | None) -> bool:
        """Whether a trial call, which is slow for a large model, has nothing to find out."""
        is_ours = type(self.model) in (ViT, ResNet, SETR)
        return is_ours and from_logits is not None and self.model.num_classes == len(self.labels)

    def _trial_outputs(self, size: tuple[int, int]) -> Any:
        image = np.random.default_rng(0).uniform(-1, 1, (1, *size, 3)).astype("float32")
        try:
            return self.model(image, training=False)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise UserError(
                f"The model does not take {size[0]}x{size[1]} RGB images: {error}"
            ) from error


def gives_logits(outputs: tf.Tensor) -> bool:
    """Whether a model's outputs, (..., classes), are logits rather than a softmax."""
    values = np.asarray(outputs, "float32")
    rounding = {"float16": 2e-3, "bfloat16": 2e-2}.get(outputs.dtype.name, 1e-5)
    is_softmax = values.min() >= 0 and np.abs(values.sum(axis=-1) - 1).max() < rounding
    # Keras marks what its softmax and its sigmoid return.
    if hasattr(outputs, "_keras_logits") and not is_softmax:
        raise UserError("The model ends in a sigmoid; one class needs logits or a softmax.")
    return not is_softmax


def logit_distance(expected: np.ndarray, found: np.ndarray) -> float:
    """The worst image's largest difference, as a share of the logits' range.

    In a map of logits, (batch, height, width, classes), that is averaged over the pixels.
    """
    # Softmax ignores a shift of all logits, so one should neither count nor widen the range.
    expected, found = (x - x.mean(axis=-1, keepdims=True) for x in (expected, found))
    gaps = np.abs(found - expected).max(axis=-1).reshape(len(found), -1)
    return float(gaps.mean(axis=1).max() / max(np.ptp(expected), 1.0))
