"""Image classification: from raw inputs to results."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf
from PIL import Image

from keras_transformers.data.decoding import decode_image
from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.errors import UserError
from keras_transformers.layers.base import as_pair
from keras_transformers.layers.token_merging import tokens_merged
from keras_transformers.schema import Settings
from keras_transformers.tasks import merging
from keras_transformers.tasks.image_task import ImageTask, gives_logits, logit_distance
from keras_transformers.tasks.task import Arrays, Tensors

TOP_K = 5


class _Description(Settings):
    labels: list[str]
    class_ids: list[int]
    from_logits: bool
    merge_tokens: merging.MergedShare = 0.0
    preprocessing: ImagePreprocessing


class ClassificationServing(ImageTask):
    """The half of `Classification` that predicts and exports. That class lists the arguments."""

    kind = "classification"
    main_score = "top1"
    description_type = _Description

    def __init__(
        self,
        model: keras.Model | None,
        labels: Sequence[str],
        image_size: int | tuple[int, int],
        *,
        class_ids: Sequence[int] | None = None,
        from_logits: bool | None = None,
        merge_tokens: float = 0.0,
        **preprocessing: Any,
    ) -> None:
        super().__init__(model, labels, class_ids)
        self.preprocessing = ImagePreprocessing.parse(
            {"size": as_pair(image_size), **preprocessing}, "Classification"
        )
        needs_trial = model is not None and self.labels and not self._is_known_to_fit(from_logits)
        is_logits = self._try_model() if needs_trial else True
        self.from_logits = is_logits if from_logits is None else from_logits
        merging.check_merges(model, merge_tokens)
        self.merge_tokens = merge_tokens

    def _try_model(self) -> bool:
        """Checks that the model fits the task, and returns whether it gives logits."""
        outputs = self._trial_outputs(self.preprocessing.size)
        if (shape := getattr(outputs, "shape", type(outputs))) != (1, len(self.labels)):
            raise UserError(
                f"With {len(self.labels)} labels the model must give (batch, {len(self.labels)}); "
                f"for a batch of 1 it gives {shape}."
            )
        return gives_logits(outputs)

    def configured(self, **options: Any) -> Self:
        changed = self._with(merge_tokens=options.pop("merge_tokens", self.merge_tokens))
        super().configured(**options)
        changed.describe()
        merging.check_merges(self.model, changed.merge_tokens)
        return changed

    def litert_signatures(self, batch_size: int, device: str | None) -> dict[str, Any]:
        merging.check_runs_on(device, self.merge_tokens)
        return super().litert_signatures(batch_size, device)

    def check_can_predict(self) -> None:
        if not self.labels:
            raise UserError(
                "This model is a backbone without a classifier. Give it one with "
                "`keras-transformers train classification/vit_finetune --from MODEL`."
            )

    def input_specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        return {"images": tf.TensorSpec((batch_size, *self.preprocessing.size, 3), name="images")}

    def preprocess(self, raw: tf.Tensor) -> Tensors:
        """Encoded images, (batch,) -> `images`, (batch, height, width, 3)."""
        steps = self.preprocessing
        images = tf.map_fn(
            lambda encoded: steps.normalize(steps.fit(decode_image(encoded))),
            raw,
            fn_output_signature=tf.TensorSpec((*steps.size, 3)),
        )
        return self.as_inputs(images)

    def as_inputs(self, model_input: tf.Tensor) -> Tensors:
        return {"images": model_input}

    def network(self, inputs: Tensors) -> Tensors:
        return self.forward(inputs)

    def forward(self, inputs: Tensors, training: bool = False) -> Tensors:
        """`images` -> `logits`, (batch, classes)."""
        with tokens_merged(self.merge_tokens):
            outputs = tf.cast(self.model(inputs["images"], training=training), tf.float32)
        return {"logits": outputs if self.from_logits else tf.math.log(outputs + 1e-7)}

    def postprocess(self, outputs: Tensors) -> Tensors:
        """`logits` -> the best five `class_ids`, `labels` and `scores`, each (batch, 5)."""
        scores, best = tf.math.top_k(tf.nn.softmax(outputs["logits"]), min(TOP_K, len(self.labels)))
        return {
            "class_ids": tf.gather(tf.constant(self.class_ids, tf.int64), best),
            "labels": tf.gather(self.labels, best),
            "scores": scores,
        }

    def at_size(self, size: tuple[int, int]) -> Self:
        resized = self._with(preprocessing=self.preprocessing.at_size(size))
        resized._try_model()
        return resized

    def result(
        self, name: str, raw: bytes, served: Arrays, threshold: float | None
    ) -> dict[str, Any]:
        ranked = zip(served["class_ids"], served["labels"], served["scores"], strict=True)
        return {
            "input": name,
            "classes": [
                {"id": int(class_id), "label": label.decode(), "score": float(score)}
                for class_id, label, score in ranked
                if threshold is None or score >= threshold
            ],
        }

    def format_result(self, result: dict[str, Any]) -> str:
        best = " | ".join(f"{c['label']} {c['score']:.3f}" for c in result["classes"][:3])
        return f"{result['input']}: {best}"

    def format_target(self, target: int) -> str:
        return self.labels[target]

    def picture(self, result: dict[str, Any], raw: bytes) -> Image.Image:
        return Image.fromarray(decode_image(raw).numpy())

    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        return logit_distance(self.network(inputs)["logits"].numpy(), outputs["logits"])
