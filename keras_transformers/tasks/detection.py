"""Object detection: its data and its training."""

from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

from keras_transformers.data import box_formats, keras_cv_boxes
from keras_transformers.data import detection as pipeline
from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.data.boxed_images import BoxedImages
from keras_transformers.data.class_names import LabelMap, find_labels
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.errors import UserError, listing
from keras_transformers.losses.matching_loss import MatchingLoss, as_one_class
from keras_transformers.models import ResNet
from keras_transformers.quiet import log
from keras_transformers.tasks import detector_options, model_options
from keras_transformers.tasks.average_precision import AveragePrecision
from keras_transformers.tasks.classification import pixel_steps
from keras_transformers.tasks.detection_serving import (
    DetectionServing,
    boxes_and_logits,
    last_layer_of,
    unpadded_extent,
)
from keras_transformers.tasks.detection_settings import DetectionSettings, LossSettings
from keras_transformers.tasks.fast_sampling import fastest_sampling
from keras_transformers.tasks.task import Task, Tensors


class Detection(DetectionServing):
    """Gives any Keras set predictor this library's data, training, prediction and export.

    Args:
        model: Maps (images, mask) to predictions as `MatchingLoss` takes them, for a fixed number
            of queries. With one logit more than there are labels, the last is "no object";
            otherwise each is a sigmoid's.
        labels: The name of each class.
        class_ids: The number reported for each class. Defaults to its index.
        min_score: What scores lower is not served, or counted in an evaluation.
        class_loss: For a task without a model.
        **preprocessing: `short_side`, `long_side`, `within`, `mean`, `std` and `resample`; see
            `ImageScaling`. The defaults are the papers'.

    Attributes:
        loss: The `MatchingLoss` that fits the model.

    Example:
        >>> model = DETR(num_classes=2, backbone="resnet18", depth=1)
        >>> task = Detection(model, labels=["cat", "dog"], short_side=480)
    """

    settings_type = DetectionSettings

    @classmethod
    def open_data(cls, data: Path, settings: DetectionSettings) -> DataSet:
        return box_formats.open_data(data)

    def dataset(
        self,
        data: str | Path,
        split: str | None = None,
        batch_size: int = 2,
        training: bool = False,
        *,
        augmentation: BoxAugmentation | None = None,
        seed: int | None = 0,
        label_map: LabelMap | None = None,
    ) -> tf.data.Dataset:
        """One pass of ((images, mask), objects) batches, for `fit` and `evaluate`.

        Images are float32 (batch, height, width, 3), ready for the model, and objects are as
        `MatchingLoss` takes them.

        Args:
            data: A folder in COCO's, Pascal VOC's or YOLO's format.
            split: Defaults to "train" for training, and otherwise to the validation split.
            training: Shuffle and augment, differently in each pass.
            augmentation: Defaults to a flip.
            seed: Makes the passes repeatable. None takes a random one.
        """
        aligned, seed = self._for_dataset(data, split, training, augmentation, seed, label_map)
        if not training:
            batches = self.validation_batches(aligned, batch_size)
            return batches.map(lambda inputs, targets: (inputs, targets["objects"]))
        return pipeline.training_batches(
            aligned, self.preprocessing, augmentation or BoxAugmentation(), batch_size, seed
        ).one_pass()

    def from_keras_cv(
        self, examples: tf.data.Dataset, bounding_box_format: str, batch_size: int = 2
    ) -> tf.data.Dataset:
        """KerasCV's images and box dictionaries, as the batches that `dataset` gives.

        Args:
            examples: `{"images", "bounding_boxes"}`, or such pairs; batched or not, ragged or not.
                Pixels run from 0 to 255. Classes are indices into `self.labels`, or -1 for padding.
            bounding_box_format: KerasCV's name for it, such as "xywh".
        """
        return keras_cv_boxes.batches(examples, bounding_box_format, self.preprocessing, batch_size)

    def training_batches(
        self, examples: BoxedImages, batch_size: int, settings: DetectionSettings, seed: int
    ) -> PlannedBatches:
        if crowded := sum(image.object_count > self._queries for image in examples.images):
            log.warning(
                "%d image(s) have more objects than the model's %d queries can find.",
                crowded,
                self._queries,
            )
        # A task of the user's own has its own size, which the recipe's scales then follow.
        side, augmentation = self.preprocessing.short_side, settings.augmentation
        scales = [max(x * side // (settings.short_side or side), 1) for x in augmentation.scales]
        augmentation = augmentation.model_copy(update={"scales": tuple(scales)})
        return pipeline.training_batches(
            examples, self.preprocessing, augmentation, batch_size, seed
        )

    def validation_batches(self, examples: BoxedImages, batch_size: int) -> tf.data.Dataset:
        return pipeline.evaluation_batches(examples, self.preprocessing, batch_size)

    @classmethod
    def on_backbone(
        cls,
        backbone: Task | None,
        preset: str,
        options: dict[str, Any],
        examples: BoxedImages,
        settings: DetectionSettings,
    ) -> Self:
        log.info("The classes are %s.", listing(examples.class_names, limit=10))
        model = detector_options.new_detector(preset, options, len(examples.class_names), backbone)
        steps = pixel_steps(backbone)
        task = cls(model, examples.class_names, class_ids=examples.class_ids, **steps)
        return task._sized_by(settings).following(settings)

    def for_fine_tuning(
        self, options: dict[str, Any], examples: BoxedImages, settings: DetectionSettings
    ) -> Self:
        known = find_labels(examples.class_names, self.labels)
        is_unchanged = known == list(range(len(self.labels)))
        if not is_unchanged:
            log.info(
                "The classes are %s. The model knew %d of them.",
                *(listing(examples.class_names, limit=10), len(known) - known.count(None)),
            )
        changes = {} if is_unchanged else {"classes": known}
        model = model_options.adapted_model(self.model, options, **changes)
        names = {"labels": list(examples.class_names), "class_ids": list(examples.class_ids)}
        return (
            self._with(model=model, min_score=0.0, **names)._sized_by(settings).following(settings)
        )

    def _sized_by(self, settings: DetectionSettings) -> Self:
        sides = settings.model_dump(include={"short_side", "long_side"}, exclude_none=True)
        takes_any_size = isinstance(getattr(self.model, "backbone", None), ResNet)
        changes = sides | ({"within": None} if sides and takes_any_size else {})
        return self._with(preprocessing=self.preprocessing.model_copy(update=changes))

    def following(self, settings: DetectionSettings) -> Self:
        if settings.loss == LossSettings():
            return self
        return self._with(loss=MatchingLoss(self.class_loss, **dict(settings.loss)))

    def as_inputs(self, model_input: Any) -> Tensors:
        if not (isinstance(model_input, tuple) and len(model_input) == 2):
            raise UserError("A detector's batches must be ((images, mask), objects).")
        return dict(zip(("images", "mask"), model_input, strict=True))

    def forward(self, inputs: Tensors, training: bool = False) -> Tensors:
        """`images` and `mask` -> `predictions`, and with two stages `proposals`."""
        with fastest_sampling():
            outputs = self.model((inputs["images"], inputs["mask"]), training=training)
        parts = (tf.cast(part, tf.float32) for part in keras.tree.flatten(outputs))
        return dict(zip(("predictions", "proposals"), parts, strict=False))

    def validation_outputs(self, inputs: Tensors) -> Tensors:
        outputs, sizes = self.forward(inputs), tf.stack(unpadded_extent(inputs["mask"]), axis=1)
        return (
            outputs
            | boxes_and_logits(last_layer_of(outputs["predictions"]))
            | {"image_size": sizes}
        )

    def loss_counts(self, targets: Any) -> Tensors:
        return self.loss.counts(_objects(targets), self._queries)

    def loss_sums(self, targets: Any, outputs: Tensors, settings: DetectionSettings) -> Tensors:
        parts = [self.loss.sums(_objects(targets), outputs["predictions"])]
        if "proposals" in outputs:
            parts.append(self.loss.sums(as_one_class(_objects(targets)), outputs["proposals"]))
        return {term: sum(tf.reduce_sum(part[term]) for part in parts) for term in parts[0]}

    def metric(self) -> AveragePrecision:
        return AveragePrecision(self.labels, self.class_ids)


def _objects(targets: Any) -> tf.Tensor:
    return targets["objects"] if isinstance(targets, dict) else targets
