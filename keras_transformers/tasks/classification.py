"""Image classification: its data and its training."""

from pathlib import Path
from typing import Any, Self

import pydantic
import tensorflow as tf

from keras_transformers.data import classification as pipeline
from keras_transformers.data.augmentation import Augmentation
from keras_transformers.data.class_names import LabelMap, match_classes
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.labelled_images import LabelledImages
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.errors import UserError, listing
from keras_transformers.losses import SmoothedCrossEntropy
from keras_transformers.quiet import log
from keras_transformers.schema import Settings
from keras_transformers.tasks import model_options
from keras_transformers.tasks.classification_serving import ClassificationServing
from keras_transformers.tasks.task import Task, Tensors
from keras_transformers.tasks.top_k import TopKAccuracy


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


class Classification(ClassificationServing):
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

    settings_type = ClassificationSettings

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

    def validation_metric(self) -> TopKAccuracy:
        return TopKAccuracy(self.class_ids, self.labels)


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
