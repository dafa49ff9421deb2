"""Object detection."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import keras
import numpy as np
import pydantic
import tensorflow as tf

from keras_transformers.data import box_formats
from keras_transformers.data import detection as pipeline
from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.data.boxed_images import BoxedImages
from keras_transformers.data.class_names import LabelMap, find_labels
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.decoding import decode_image
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.data.preprocessing import ImageScaling
from keras_transformers.errors import UserError, listing
from keras_transformers.layers import MultiScaleDeformableAttention
from keras_transformers.layers.base import all_layers
from keras_transformers.layers.sampling import sample_by_gathers, sampled_by
from keras_transformers.losses.matching_loss import MatchingLoss, as_one_class
from keras_transformers.models import ResNet
from keras_transformers.models.detector import Detector
from keras_transformers.plots.boxes import draw_boxes
from keras_transformers.quiet import log
from keras_transformers.schema import Settings
from keras_transformers.storage import staged
from keras_transformers.tasks import detections, detector_options, model_options
from keras_transformers.tasks.average_precision import AveragePrecision
from keras_transformers.tasks.classification import pixel_steps
from keras_transformers.tasks.detection_settings import DetectionSettings, LossSettings
from keras_transformers.tasks.fast_sampling import fastest_sampling, norms_compiled, sample_in_runs
from keras_transformers.tasks.image_task import ImageTask
from keras_transformers.tasks.task import Arrays, Signatures, Task, Tensors

# What `predict` shows. A focal loss leaves the scores of equally good detections lower.
USUAL_THRESHOLDS = {"softmax": 0.5, "focal": 0.35}


class _Description(Settings):
    labels: list[str]
    class_ids: list[int]
    class_loss: Literal["softmax", "focal"]
    min_score: float = pydantic.Field(ge=0, le=1)
    preprocessing: ImageScaling


class Detection(ImageTask):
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

    kind = "detection"
    main_score = "ap"
    default_max_drop = 0.015
    settings_type = DetectionSettings
    description_type = _Description
    # Rounding the first and the last layers moves boxes by pixels, and saves next to no time.
    float_layers = r"/(stem|heads(_\d+)?)/"
    static_layers = r"/backbone/stage_\d+_unit_\d+/"

    def __init__(
        self,
        model: keras.Model | None,
        labels: Sequence[str],
        *,
        class_ids: Sequence[int] | None = None,
        min_score: float = 0.0,
        class_loss: str = "softmax",
        **preprocessing: Any,
    ) -> None:
        super().__init__(model, labels, class_ids)
        self.min_score = min_score
        self.preprocessing = ImageScaling.parse(preprocessing, "Detection")
        self._queries, self.class_loss = (0, class_loss) if model is None else self._try_model()
        self.loss = MatchingLoss(self.class_loss)

    def _try_model(self) -> tuple[int, str]:
        """Checks that the model fits the task, and finds its queries and its class loss."""
        size, count = self.preprocessing.within or (None, None), len(self.labels)
        inputs = keras.KerasTensor((None, *size, 3)), keras.KerasTensor((None, *size), "bool")
        try:
            shape = keras.tree.flatten(self.model(inputs))[0].shape
        except (ValueError, TypeError, RuntimeError) as error:
            sizes = "any size" if None in size else f"{size[0]}x{size[1]}"
            raise UserError(f"The model must take (images, mask) of {sizes}: {error}") from error
        if len(shape) not in (3, 4) or not shape[-2] or shape[-1] not in (4 + count, 5 + count):
            raise UserError(
                f"With {count} labels the model must give (batch, [layers,] queries, {4 + count}), "
                f'or {5 + count} with "no object"; it gives {shape}.'
            )
        return shape[-2], "focal" if shape[-1] == 4 + count else "softmax"

    def configured(self, **options: Any) -> Self:
        changed = self._with(min_score=options.pop("min_score", self.min_score))
        super().configured(**options)
        changed.describe()
        return changed

    # Serving

    def check_compiles(self) -> None:
        if self.preprocessing.within is None:
            raise UserError("XLA would compile anew for each image's size, so --xla needs --size.")

    def input_specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        sizes = tf.TensorSpec((batch_size, 2), tf.int32, name="image_size")
        return _padded_specs(batch_size, self.preprocessing.within) | {"image_size": sizes}

    def fixed_specs(self) -> dict[str, tf.TensorSpec]:
        side = self.preprocessing.long_side
        return self.input_specs(None) | _padded_specs(
            None, self.preprocessing.within or (side, side)
        )

    def preprocess(self, raw: tf.Tensor) -> Tensors:
        """Encoded images, (batch,) -> padded `images`, their `mask` and each one's `image_size`."""
        steps = self.preprocessing

        def load(encoded: tf.Tensor) -> tuple[tf.Tensor, ...]:
            pixels = decode_image(encoded)
            scaled = steps.fit(pixels)
            # As a string, since the elements of a loop's result must all have one shape.
            return tf.io.serialize_tensor(scaled), tf.shape(scaled)[:2], tf.shape(pixels)[:2]

        def pad(packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            scaled = tf.ensure_shape(tf.io.parse_tensor(packed, tf.uint8), (None, None, 3))
            return pipeline.padded(steps.normalize(scaled), canvas)

        packed, sides, sizes = tf.map_fn(
            load, raw, fn_output_signature=(tf.string, *[tf.int32] * 2)
        )
        canvas = tf.constant(steps.within) if steps.within else tf.reduce_max(sides, axis=0)
        images, mask = tf.map_fn(pad, packed, fn_output_signature=(tf.float32, tf.bool))
        inputs = {"images": images, "mask": mask, "image_size": sizes}
        specs = self.input_specs(None)
        return {name: tf.ensure_shape(inputs[name], specs[name].shape) for name in specs}

    def network(self, inputs: Tensors, samples_by_xla: bool = False) -> Tensors:
        """-> `boxes` (batch, queries, 4), `logits` (batch, queries, logits) and `image_size`."""

        # Convolutions see padding, so each image is run alone and as if it had no batch mates.
        def alone(example: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            image, mask = example
            height, width = _extent(mask)
            images, mask = image[None, :height, :width], mask[None, :height, :width]
            model_input = images if isinstance(self.model, Detector) else (images, mask)
            return self._last_layer(model_input)[0]

        padded = inputs["images"], inputs["mask"]
        with fastest_sampling(samples_by_xla):
            if self.preprocessing.within is None:
                last = tf.map_fn(
                    alone, padded, fn_output_signature=tf.float32, parallel_iterations=1
                )
            else:
                last = self._last_layer(padded)
        return _named(last) | {"image_size": inputs["image_size"]}

    def compiled_network(self) -> Callable[[Tensors], Tensors]:
        samples = any(isinstance(x, MultiScaleDeformableAttention) for x in all_layers(self.model))
        if not samples or tf.config.get_visible_devices("GPU"):
            return super().compiled_network()

        # A CPU's convolutions and products are faster without XLA.
        def in_parts(inputs: Tensors) -> Tensors:
            with norms_compiled(self.model):
                return self.network(inputs, samples_by_xla=True)

        return in_parts

    def _last_layer(self, model_input: Any) -> tf.Tensor:
        return _last(keras.tree.flatten(self.model(model_input, training=False))[0])

    def postprocess(self, outputs: Tensors) -> Tensors:
        """-> `boxes` in pixels, `scores`, `class_ids`, `labels`, `count` and `image_size`."""
        names = self.labels, self.class_ids
        return detections.best_objects(outputs, self.class_loss, *names, self.min_score)

    def litert_signatures(self, batch_size: int, device: str | None) -> dict[str, Any]:
        if batch_size != 1:
            raise UserError("A detector's .tflite takes one image at a time, so --batch must be 1.")
        if device == "npu" and self.preprocessing.within is None:
            raise UserError("A detector is calibrated at one size, so --for npu needs --size.")

        def network(inputs: Tensors) -> Tensors:
            with sampled_by(sample_in_runs if device == "cpu" else sample_by_gathers):
                return _named(self._last_layer((inputs["images"], inputs["mask"])))

        return {
            f"detect_{height}x{width}": tf.function(network).get_concrete_function(
                # The mask is in floats, which every accelerator takes.
                _padded_specs(1, (height, width), tf.float32)
            )
            for height, width in self.preprocessing.canvases()
        }

    def run_litert(self, signatures: Signatures, inputs: Arrays) -> Arrays:
        height, width = map(int, _extent(inputs["mask"][0]))
        canvas = next(c for c in self.preprocessing.canvases() if c[0] >= height and c[1] >= width)
        unpadded = {name: inputs[name][:, :height, :width] for name in ("images", "mask")}
        outputs = signatures["detect_{}x{}".format(*canvas)](unpadded)
        return outputs | {"image_size": inputs["image_size"], "canvas": np.array([canvas])}

    def at_size(self, size: tuple[int, int]) -> Self:
        steps = ImageScaling.parse({**dict(self.preprocessing), "within": size}, "The image size")
        resized = self._with(preprocessing=steps)
        resized._try_model()
        return resized

    def serving_batches(self, raw: Sequence[bytes]) -> Iterator[list[int]]:
        return ([index] for index in range(len(raw)))

    def result(
        self, name: str, raw: bytes, served: Arrays, threshold: float | None
    ) -> dict[str, Any]:
        if threshold is None:
            threshold = max(self.min_score, USUAL_THRESHOLDS[self.class_loss])
        elif threshold < self.min_score:
            raise UserError(f"This model serves no scores below {self.min_score}.")
        fields = ("class_ids", "labels", "scores", "boxes")
        rows = zip(*(served[field][: served["count"]] for field in fields), strict=True)
        objects = [
            {"id": int(id), "label": label.decode(), "score": float(score), "box": box.tolist()}
            for id, label, score, box in rows
            if score >= threshold
        ]
        return {"input": name, "objects": objects}

    def format_result(self, result: dict[str, Any]) -> str:
        found = (
            f"{each['label']} {each['score']:.3f} {[round(at) for at in each['box']]}"
            for each in result["objects"]
        )
        return f"{result['input']}: {' | '.join(found) or 'nothing'}"

    def write_result(self, result: dict[str, Any], raw: bytes, stem: Path) -> dict[str, Any]:
        path = stem.with_name(f"{stem.name}.boxes.jpg")
        with staged(path) as draft:
            draw_boxes(decode_image(raw).numpy(), result["objects"]).save(draft, quality=92)
        return result | {"picture": str(path)}

    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        if "canvas" not in outputs:
            return detections.distance(self.network(inputs), outputs, self.class_loss)
        # A `.tflite` pads, which changes the result a little; so the model gets the same padding.
        rows = []
        for image, mask, canvas in zip(
            inputs["images"], inputs["mask"], outputs["canvas"], strict=True
        ):
            height, width = _extent(mask)
            padded = pipeline.padded(image[:height, :width], tf.constant(canvas, tf.int32))
            with fastest_sampling():
                rows.append(self._last_layer(tuple(each[None] for each in padded)))
        return detections.distance(_named(tf.concat(rows, 0)), outputs, self.class_loss)

    def served_gaps(self, expected: Arrays, found: Arrays) -> dict[str, float]:
        boxes = {"boxes": detections.served_distance(expected, found)}
        return super().served_gaps(expected, found) | boxes

    # Data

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

    # Training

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
        outputs, sizes = self.forward(inputs), tf.stack(_extent(inputs["mask"]), axis=1)
        return outputs | _named(_last(outputs["predictions"])) | {"image_size": sizes}

    def loss_counts(self, targets: Any) -> Tensors:
        return self.loss.counts(_objects(targets), self._queries)

    def loss_sums(self, targets: Any, outputs: Tensors, settings: DetectionSettings) -> Tensors:
        parts = [self.loss.sums(_objects(targets), outputs["predictions"])]
        if "proposals" in outputs:
            parts.append(self.loss.sums(as_one_class(_objects(targets)), outputs["proposals"]))
        return {term: sum(tf.reduce_sum(part[term]) for part in parts) for term in parts[0]}

    def metric(self) -> AveragePrecision:
        return AveragePrecision(self.labels, self.class_ids)


def _padded_specs(
    batch_size: int | None, size: tuple[int, int] | None, mask_type: tf.DType = tf.bool
) -> dict[str, tf.TensorSpec]:
    shape = (batch_size, *(size or (None, None)))
    return {
        "images": tf.TensorSpec((*shape, 3), name="images"),
        "mask": tf.TensorSpec(shape, mask_type, name="mask"),
    }


def _extent(mask: tf.Tensor) -> list[tf.Tensor]:
    """(..., height, width) -> the rows and the columns that are not padding."""
    return [tf.reduce_sum(tf.cast(edge, tf.int32), -1) for edge in (mask[..., 0], mask[..., 0, :])]


def _last(predictions: tf.Tensor) -> tf.Tensor:
    if predictions.shape.rank == 4:
        # LiteRT's GPU refuses `predictions[:, -1]`.
        predictions = tf.reshape(predictions[:, -1:], (-1, *predictions.shape[2:]))
    return tf.cast(predictions, tf.float32)


def _named(predictions: tf.Tensor) -> Tensors:
    return {"boxes": predictions[..., :4], "logits": predictions[..., 4:]}


def _objects(targets: Any) -> tf.Tensor:
    return targets["objects"] if isinstance(targets, dict) else targets
