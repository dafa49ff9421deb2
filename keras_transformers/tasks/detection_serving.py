"""Object detection: from raw inputs to results."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import keras
import numpy as np
import pydantic
import tensorflow as tf
from PIL import Image

from keras_transformers.data import detection as pipeline
from keras_transformers.data.decoding import decode_image
from keras_transformers.data.preprocessing import ImageScaling
from keras_transformers.errors import UserError
from keras_transformers.layers import MultiScaleDeformableAttention
from keras_transformers.layers.base import all_layers
from keras_transformers.layers.sampling import sample_by_gathers, sampled_by
from keras_transformers.losses.matching_loss import MatchingLoss
from keras_transformers.models.detector import Detector
from keras_transformers.plots.boxes import draw_boxes
from keras_transformers.schema import Settings
from keras_transformers.storage import staged
from keras_transformers.tasks import detections
from keras_transformers.tasks.fast_sampling import fastest_sampling, norms_compiled, sample_in_runs
from keras_transformers.tasks.image_task import ImageTask
from keras_transformers.tasks.task import Arrays, Signatures, Tensors

# What `predict` shows. A focal loss leaves the scores of equally good detections lower.
USUAL_THRESHOLDS = {"softmax": 0.5, "focal": 0.35}


class _Description(Settings):
    labels: list[str]
    class_ids: list[int]
    class_loss: Literal["softmax", "focal"]
    min_score: float = pydantic.Field(ge=0, le=1)
    preprocessing: ImageScaling


class DetectionServing(ImageTask):
    """The half of `Detection` that predicts and exports. That class lists the arguments."""

    kind = "detection"
    main_score = "ap"
    default_max_drop = 0.015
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
            height, width = unpadded_extent(mask)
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
        return boxes_and_logits(last) | {"image_size": inputs["image_size"]}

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
        return last_layer_of(keras.tree.flatten(self.model(model_input, training=False))[0])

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
                return boxes_and_logits(self._last_layer((inputs["images"], inputs["mask"])))

        return {
            f"detect_{height}x{width}": tf.function(network).get_concrete_function(
                # The mask is in floats, which every accelerator takes.
                _padded_specs(1, (height, width), tf.float32)
            )
            for height, width in self.preprocessing.canvases()
        }

    def run_litert(self, signatures: Signatures, inputs: Arrays) -> Arrays:
        height, width = map(int, unpadded_extent(inputs["mask"][0]))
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

    @property
    def usual_threshold(self) -> float:
        return max(self.min_score, USUAL_THRESHOLDS[self.class_loss])

    def result(
        self, name: str, raw: bytes, served: Arrays, threshold: float | None
    ) -> dict[str, Any]:
        if threshold is None:
            threshold = self.usual_threshold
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

    def picture(self, result: dict[str, Any], raw: bytes) -> Image.Image:
        return draw_boxes(decode_image(raw).numpy(), result["objects"])

    def write_result(self, result: dict[str, Any], raw: bytes, stem: Path) -> dict[str, Any]:
        path = stem.with_name(f"{stem.name}.boxes.jpg")
        with staged(path) as draft:
            self.picture(result, raw).save(draft, quality=92)
        return result | {"picture": str(path)}

    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        if "canvas" not in outputs:
            return detections.distance(self.network(inputs), outputs, self.class_loss)
        # A `.tflite` pads, which changes the result a little; so the model gets the same padding.
        rows = []
        for image, mask, canvas in zip(
            inputs["images"], inputs["mask"], outputs["canvas"], strict=True
        ):
            height, width = unpadded_extent(mask)
            padded = pipeline.padded(image[:height, :width], tf.constant(canvas, tf.int32))
            with fastest_sampling():
                rows.append(self._last_layer(tuple(each[None] for each in padded)))
        return detections.distance(boxes_and_logits(tf.concat(rows, 0)), outputs, self.class_loss)

    def served_gaps(self, expected: Arrays, found: Arrays) -> dict[str, float]:
        boxes = {"boxes": detections.served_distance(expected, found)}
        return super().served_gaps(expected, found) | boxes


def _padded_specs(
    batch_size: int | None, size: tuple[int, int] | None, mask_type: tf.DType = tf.bool
) -> dict[str, tf.TensorSpec]:
    shape = (batch_size, *(size or (None, None)))
    return {
        "images": tf.TensorSpec((*shape, 3), name="images"),
        "mask": tf.TensorSpec(shape, mask_type, name="mask"),
    }


def unpadded_extent(mask: tf.Tensor) -> list[tf.Tensor]:
    """(..., height, width) -> the rows and the columns that are not padding."""
    return [tf.reduce_sum(tf.cast(edge, tf.int32), -1) for edge in (mask[..., 0], mask[..., 0, :])]


def last_layer_of(predictions: tf.Tensor) -> tf.Tensor:
    if predictions.shape.rank == 4:
        # LiteRT's GPU refuses `predictions[:, -1]`.
        predictions = tf.reshape(predictions[:, -1:], (-1, *predictions.shape[2:]))
    return tf.cast(predictions, tf.float32)


def boxes_and_logits(predictions: tf.Tensor) -> Tensors:
    return {"boxes": predictions[..., :4], "logits": predictions[..., 4:]}
