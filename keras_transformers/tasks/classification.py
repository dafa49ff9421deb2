"""Image classification."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import keras
import pydantic
import tensorflow as tf

from keras_transformers.data import classification as pipeline
from keras_transformers.data.augmentation import Augmentation
from keras_transformers.data.class_names import LabelMap, match_classes
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.decoding import decode_image
from keras_transformers.data.labelled_images import LabelledImages
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.errors import UserError, listing
from keras_transformers.layers.base import as_pair
from keras_transformers.layers.token_merging import tokens_merged
from keras_transformers.losses import SmoothedCrossEntropy
from keras_transformers.quiet import log
from keras_transformers.schema import Settings
from keras_transformers.tasks import merging, model_options
from keras_transformers.tasks.image_task import ImageTask, gives_logits, logit_distance
from keras_transformers.tasks.task import Arrays, Task, Tensors
from keras_transformers.tasks.top_k import TopKAccuracy

TOP_K = 5


class ClassificationSettings(Settings):
    """A recipe's `data` section. The first two keys default to the starting model's."""

    image_size: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    resize_to: pydantic.PositiveInt | None = None
    augmentation: Augmentation = Augmentation()
    label_smoothing: float = pydantic.Field(default=0.0, ge=0, lt=1)

    def applied_to(self, preprocessing: ImagePreprocessing) -> ImagePreprocessing:
        resized = preprocessing.at_size(self.image_size or preprocessing.size)
        changed = {**dict(resized), "resize_to": self.resize_to or resized.resize_to}
        return ImagePreprocessing.parse(changed, "The recipe", ("data",))


class _Description(Settings):
    labels: list[str]
    class_ids: list[int]
    from_logits: bool
    merge_tokens: merging.MergedShare = 0.0
    preprocessing: ImagePreprocessing


class Classification(ImageTask):
    """Gives any Keras image classifier this library's data, training, prediction and export.

    Args:
        model: Maps float32 images (batch, height, width, 3) to (batch, classes).
        labels: The name of each output.
        image_size: The (height, width) that the model is fed.
        class_ids: The number reported for each class. Defaults to its index.
        from_logits: Whether the outputs are logits or a softmax. By default, a trial call tells.
        merge_tokens: The share of a ViT's tokens that are merged away, outside training.
        **preprocessing: `mean`, `std`, `resize_to` and `resample`; see `ImagePreprocessing`. By
            default, images are stretched to `image_size` and scaled to the range -1 to 1.

    Example:
        >>> model = ViT.from_preset("vit_micro4", num_classes=2)
        >>> task = Classification(model, labels=["cat", "dog"], image_size=(32, 32))
    """

    kind = "classification"
    main_score = "top1"
    settings_type = ClassificationSettings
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

    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        return logit_distance(self.network(inputs)["logits"].numpy(), outputs["logits"])

    @classmethod
    def open_data(cls, data: Path, settings: ClassificationSettings) -> DataSet:
        return pipeline.open_data(data)

    def align(self, examples: LabelledImages, label_map: LabelMap | None = None) -> LabelledImages:
        self.check_can_predict()
        indices = match_classes(
            examples.class_names, examples.location, self.labels, self.class_ids, label_map
        )
        return examples.relabelled(indices, self.labels, self.class_ids)

    def dataset(
        self,
        data: str | Path,
        split: str | None = None,
        batch_size: int = 32,
        training: bool = False,
        *,
        augmentation: Augmentation | None = None,
        seed: int | None = 0,
        label_map: LabelMap | None = None,
    ) -> tf.data.Dataset:
        """One pass of (images, labels) batches, for `fit` and `evaluate`.

        Images are float32 (batch, height, width, 3), ready for the model. Labels are indices into
        `self.labels`, (batch,); with mixup they are shares, (batch, classes).

        Args:
            data: A folder of class folders or of TFRecord shards, with or without splits.
            split: Defaults to "train" for training, and otherwise to the validation split.
            training: Shuffle and augment, differently in each pass.
            augmentation: Defaults to a mild crop and a flip.
            seed: Makes the passes repeatable. None takes a random one.
        """
        aligned, seed = self._for_dataset(data, split, training, augmentation, seed, label_map)
        if not training:
            return self.validation_batches(aligned, batch_size)
        augmentation = augmentation or Augmentation()
        return pipeline.training_batches(
            aligned, self.preprocessing, augmentation, batch_size, seed
        ).one_pass()

    def training_batches(
        self, examples: LabelledImages, batch_size: int, settings: ClassificationSettings, seed: int
    ) -> PlannedBatches:
        return pipeline.training_batches(
            examples, self.preprocessing, settings.augmentation, batch_size, seed
        )

    def validation_batches(self, examples: LabelledImages, batch_size: int) -> tf.data.Dataset:
        return pipeline.evaluation_batches(examples, self.preprocessing, batch_size)

    @classmethod
    def from_preset(
        cls,
        preset: str,
        options: dict[str, Any],
        examples: LabelledImages,
        settings: ClassificationSettings,
    ) -> Self:
        size = {"image_size": settings.image_size} if settings.image_size else {}
        model = model_options.new_model(
            "ViT", preset, options, num_classes=_count_classes(examples), **size
        )
        task = cls(
            model,
            examples.class_names,
            model.image_size,
            class_ids=examples.class_ids,
        )
        return task._with(preprocessing=settings.applied_to(task.preprocessing))

    def for_fine_tuning(
        self, options: dict[str, Any], examples: LabelledImages, settings: ClassificationSettings
    ) -> Self:
        preprocessing = settings.applied_to(self.preprocessing)
        changes: dict[str, Any] = {}
        labels, class_ids = self.labels, self.class_ids
        if preprocessing.size != self.preprocessing.size and hasattr(self.model, "adapted"):
            changes["image_size"] = preprocessing.size
        if not self._has_exactly_the_classes_of(examples):
            changes["num_classes"] = count = _count_classes(examples)
            labels, class_ids = list(examples.class_names), list(examples.class_ids or range(count))
        model = model_options.adapted_model(self.model, options, **changes)
        if "num_classes" in changes:
            action = (
                f"Replaced the head of {len(self.labels)} classes with" if self.labels else "Added"
            )
            log.info(
                "%s a new head for the %d classes of %s.", action, len(labels), examples.location
            )
        return self._with(
            model=model,
            labels=labels,
            class_ids=class_ids,
            preprocessing=preprocessing,
            merge_tokens=0.0,
        )

    def _has_exactly_the_classes_of(self, examples: LabelledImages) -> bool:
        try:
            matched = match_classes(
                examples.class_names, examples.location, self.labels, self.class_ids
            )
        except UserError:
            return False
        return sorted(matched) == list(range(len(self.labels)))

    def loss_counts(self, targets: tf.Tensor) -> Tensors:
        return {"cross_entropy": tf.cast(tf.shape(targets)[0], tf.float32)}

    def loss_sums(
        self, targets: tf.Tensor, outputs: Tensors, settings: ClassificationSettings
    ) -> Tensors:
        losses = SmoothedCrossEntropy(settings.label_smoothing).call(targets, outputs["logits"])
        return {"cross_entropy": tf.reduce_sum(losses)}

    def metric(self) -> TopKAccuracy:
        return TopKAccuracy(self.class_ids)


def pixel_steps(backbone: Task | None) -> dict[str, Any]:
    """The normalisation that a classifier was trained with, for a model that is built on it."""
    if not isinstance(backbone, Classification):
        return {}
    return backbone.preprocessing.model_dump(include={"mean", "std"})


def _count_classes(examples: LabelledImages) -> int:
    if len(examples.class_names) < 2:
        raise UserError(
            f"{examples.location} has one class, {examples.class_names[0]!r}; "
            "a classifier needs two or more."
        )
    log.info("The classes are %s.", listing(examples.class_names, limit=10))
    return len(examples.class_names)
