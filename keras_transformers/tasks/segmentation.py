"""Semantic segmentation: its data and its training."""

import statistics
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

from keras_transformers.data import mask_reading
from keras_transformers.data import segmentation as pipeline
from keras_transformers.data.class_names import LabelMap
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.mask_augmentation import MaskAugmentation
from keras_transformers.data.masked_images import MaskedImages
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.errors import listing
from keras_transformers.layers.base import given
from keras_transformers.losses.dice import DiceLoss
from keras_transformers.losses.pixel_loss import PixelCrossEntropy
from keras_transformers.models import ViT
from keras_transformers.quiet import log
from keras_transformers.tasks import model_options, sliding
from keras_transformers.tasks.classification import pixel_steps
from keras_transformers.tasks.mean_iou import MeanIoU
from keras_transformers.tasks.segmentation_serving import SegmentationServing
from keras_transformers.tasks.segmentation_settings import SegmentationSettings
from keras_transformers.tasks.task import Task, Tensors


class Segmentation(SegmentationServing):
    """Gives any Keras segmentation model this library's data, training, prediction and export.

    Args:
        model: Maps float32 images (batch, height, width, 3) to (batch, height, width, classes). A
            smaller map is resized. Of several outputs, those after the first are auxiliary.
        labels: The name of each class.
        image_size: The (height, width) of a training crop, and of the sliding window.
        class_ids: Each class's value in a predicted mask, up to 255. Defaults to its index.
        ignore: The value in a data set's masks that counts in neither the loss nor the scores.
            By default, the data set tells.
        from_logits: Whether the outputs are logits or a softmax. By default, a trial call tells.
        merge_tokens: The share of a ViT's tokens that are merged away, outside training.
        **preprocessing: See `Windows`. By default, an image's shorter side is scaled to the
            window's, windows overlap by a third, and `mean` and `std` are ImageNet's.

    Attributes:
        loss: The `PixelCrossEntropy` for this task's batches, for a model that gives logits.

    Example:
        >>> model = SETR.from_preset("setr_micro", num_classes=2)
        >>> task = Segmentation(model, labels=["water", "land"], image_size=64, short_side=96)
    """

    settings_type = SegmentationSettings

    @classmethod
    def open_data(cls, data: Path, settings: SegmentationSettings) -> DataSet:
        return mask_reading.open_data(data, settings.ignore)

    def dataset(
        self,
        data: str | Path,
        split: str | None = None,
        batch_size: int = 4,
        training: bool = False,
        *,
        augmentation: MaskAugmentation | None = None,
        seed: int | None = 0,
        label_map: LabelMap | None = None,
    ) -> tf.data.Dataset:
        """One pass of (images, masks) batches, for `fit` and `evaluate`.

        Images are float32 (batch, *image_size, 3), ready for the model. Masks are uint8 indices
        into `self.labels`, (batch, *image_size), with 255 for pixels to ignore.

        Args:
            data: A folder of images and masks.
            split: Defaults to "train" for training, and otherwise to the validation split.
            training: A random crop of each image, shuffled. Otherwise all its windows, in order.
            augmentation: Defaults to the paper's.
            seed: Makes the passes repeatable. None takes a random one.
        """
        examples, seed = self._for_dataset(data, split, training, augmentation, seed, label_map)
        if not training:
            return pipeline.window_batches(examples, self.preprocessing, batch_size)
        augmentation = augmentation or MaskAugmentation()
        return pipeline.training_batches(
            examples, self.preprocessing, augmentation, batch_size, seed
        ).one_pass()

    def training_batches(
        self, examples: MaskedImages, batch_size: int, settings: SegmentationSettings, seed: int
    ) -> PlannedBatches:
        return pipeline.training_batches(
            examples, self.preprocessing, settings.augmentation, batch_size, seed
        )

    def validation_batches(self, examples: MaskedImages, batch_size: int) -> tf.data.Dataset:
        return pipeline.whole_images(examples, self.preprocessing)

    def validation_cost(self, examples: MaskedImages) -> float:
        """Training sees one window of an image, and validation all of them."""
        usual = statistics.median_low(image.size for image in examples.images)
        return super().validation_cost(examples) * self.preprocessing.count(usual)

    @classmethod
    def on_backbone(
        cls,
        backbone: Task | None,
        preset: str,
        options: dict[str, Any],
        examples: MaskedImages,
        settings: SegmentationSettings,
    ) -> Self:
        log.info("The classes are %s.", listing(examples.class_names, limit=10))
        vit = backbone and model_options.backbone_model(backbone.model, ViT, options)
        changes = given(backbone=vit, image_size=settings.image_size)
        count = len(examples.class_names)
        model = model_options.new_model("SETR", preset, options, num_classes=count, **changes)
        return cls._for_examples(model, model.image_size, examples, settings, pixel_steps(backbone))

    def for_fine_tuning(
        self, options: dict[str, Any], examples: MaskedImages, settings: SegmentationSettings
    ) -> Self:
        size = settings.image_size or self.preprocessing.size
        changes: dict[str, Any] = {}
        if list(examples.class_names) != self.labels:
            log.info("The classes are now %s.", listing(examples.class_names, limit=10))
            changes["num_classes"] = len(examples.class_names)
        if size != self.preprocessing.size and hasattr(self.model, "adapted"):
            changes["image_size"] = size
        model = model_options.adapted_model(self.model, options, **changes)
        steps = self.preprocessing.model_dump(include={"mean", "std", "resample"})
        return self._for_examples(model, size, examples, settings, steps)

    @classmethod
    def _for_examples(
        cls,
        model: keras.Model,
        size: tuple[int, int],
        examples: MaskedImages,
        settings: SegmentationSettings,
        steps: dict[str, Any],
    ) -> Self:
        steps = steps | settings.sides(examples, size)
        task = cls(model, examples.class_names, size, class_ids=examples.class_ids, **steps)
        return task.following(settings)

    def completed(self, settings: SegmentationSettings) -> SegmentationSettings:
        windows = self.preprocessing.at_size(settings.image_size or self.preprocessing.size)
        own: dict[str, Any] = {"ignore": self.ignore, "stride": windows.stride}
        if not (settings.short_side or settings.long_side):
            own |= {"short_side": windows.short_side, "long_side": windows.long_side}
        return settings.model_copy(
            update={k: x for k, x in own.items() if dict(settings)[k] is None}
        )

    def following(self, settings: SegmentationSettings) -> Self:
        ignore = self.ignore if settings.ignore is None else settings.ignore
        loss = PixelCrossEntropy(average_over=settings.loss.average_over)
        return self._with(ignore=ignore, loss=loss)

    def as_inputs(self, model_input: Any) -> Tensors:
        return model_input if isinstance(model_input, dict) else {"images": model_input}

    def validation_outputs(self, inputs: Tensors) -> Tensors:
        images = inputs["images"]
        own_size = tf.tile([tf.shape(images)[1:3]], [tf.shape(images)[0], 1])
        found = sliding.image_logits(self._on_windows(self.network), images, self.preprocessing)
        found = tf.ensure_shape(found, (None, None, None, len(self.labels)))
        return {"logits": found, "image_size": inputs.get("image_size", own_size)}

    def loss_counts(self, targets: Any) -> Tensors:
        masks = _masks(targets)
        return {
            "cross_entropy": tf.reduce_sum(self.loss.counted(masks)),
            "dice": tf.reduce_sum(tf.sign(DiceLoss().areas(masks, len(self.labels)))),
        }

    def loss_sums(self, targets: Any, outputs: Tensors, settings: SegmentationSettings) -> Tensors:
        def total(name: str) -> tf.Tensor:
            return tf.reduce_sum(self.loss.by_pixel(_masks(targets), outputs[name]))

        auxiliary = sum(total(name) for name in outputs if name.startswith("auxiliary"))
        sums = {"cross_entropy": total("logits") + settings.loss.auxiliary_weight * auxiliary}
        if settings.loss.dice_weight:
            dice = DiceLoss().by_class(_masks(targets), outputs["logits"])
            sums["dice"] = settings.loss.dice_weight * tf.reduce_sum(dice)
        return sums

    def metric(self) -> MeanIoU:
        return MeanIoU(self.labels, self.class_ids, self.ignore)


def _masks(targets: Any) -> tf.Tensor:
    return targets["masks"] if isinstance(targets, dict) else targets
