"""What a model attends to, for one input: as arrays, and as a picture or a page."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.explanations import detections, rollouts, translations
from keras_transformers.explanations.explanation import Explanation
from keras_transformers.runtimes.keras_runtime import eagerly
from keras_transformers.tasks import Task

__all__ = ["Explanation", "explain"]

EXPLAINERS: dict[str, Callable[..., Explanation]] = {
    "classification": rollouts.explain_classes,
    "segmentation": rollouts.explain_mask,
    "detection": detections.explain_objects,
    "translation": translations.explain_translation,
}


def explain(task: Task, name: str, raw: bytes, threshold: float | None) -> Explanation:
    # Attention is recorded as it is computed, which a graph would not allow.
    with eagerly():
        try:
            inputs = task.preprocess(tf.constant([raw]))
        except tf.errors.InvalidArgumentError:
            raise UserError(f"{name} {task.unreadable}") from None
        return EXPLAINERS[task.kind](task, name, raw, inputs, threshold)
