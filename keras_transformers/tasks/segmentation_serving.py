"""Semantic segmentation: from raw inputs to results."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_transformers.data.decoding import decode_image
from keras_transformers.data.windows import Windows, padded_to
from keras_transformers.errors import UserError
from keras_transformers.layers.base import as_pair, given
from keras_transformers.layers.token_merging import tokens_merged
from keras_transformers.losses.pixel_loss import IGNORED, PixelCrossEntropy
from keras_transformers.plots.masks import draw_mask
from keras_transformers.schema import Settings
from keras_transformers.storage import staged, write_bytes
from keras_transformers.tasks import merging, sliding
from keras_transformers.tasks.image_task import ImageTask, gives_logits, logit_distance
from keras_transformers.tasks.mean_iou import served_mask
from keras_transformers.tasks.segmentation_settings import Ignored
from keras_transformers.tasks.task import Arrays, Stages, Tensors


class _Description(Settings):
    labels: list[str]
    class_ids: list[int]
    ignore: Ignored
    from_logits: bool
    merge_tokens: merging.MergedShare = 0.0
    preprocessing: Windows


class SegmentationServing(ImageTask):
    """The half of `Segmentation` that predicts and exports. That class lists the arguments."""

    kind = "segmentation"
    main_score = "miou"
    description_type = _Description
    # Rounding the pixels and the logits moves edges, and saves next to no time.
    float_layers = r"/(patches|classes)/"

    def __init__(
        self,
        model: keras.Model | None,
        labels: Sequence[str],
        image_size: int | tuple[int, int] = 512,
        *,
        class_ids: Sequence[int] | None = None,
        ignore: int | None = None,
        from_logits: bool | None = None,
        merge_tokens: float = 0.0,
        **preprocessing: Any,
    ) -> None:
        super().__init__(model, labels, class_ids)
        if not (2 <= len(self.labels) <= IGNORED and set(self.class_ids) <= set(range(256))):
            raise UserError("Segmentation takes 2 to 255 labels, with class ids from 0 to 255.")
        self.ignore = ignore
        self.preprocessing = _windows(as_pair(image_size), **preprocessing)
        needs_trial = model is not None and not self._is_known_to_fit(from_logits)
        is_logits = self._try_model() if needs_trial else True
        self.from_logits = is_logits if from_logits is None else from_logits
        merging.check_merges(model, merge_tokens)
        self.merge_tokens = merge_tokens
        self.loss = PixelCrossEntropy()
        self.describe()

    def _try_model(self) -> bool:
        """Checks that the model fits the task, and returns whether it gives logits."""
        outputs = keras.tree.flatten(self._trial_outputs(self.preprocessing.size))[0]
        if len(outputs.shape) != 4 or outputs.shape[-1] != len(self.labels):
            raise UserError(
                f"With {len(self.labels)} labels the model must give (batch, height, width, "
                f"{len(self.labels)}); for a batch of 1 it gives {outputs.shape}."
            )
        return gives_logits(outputs)

    def configured(self, **options: Any) -> Self:
        own = {name: options.pop(name) for name in ("whole", "scales", "flip") if name in options}
        ignore = options.pop("ignore", self.ignore)
        share = options.pop("merge_tokens", self.merge_tokens)
        super().configured(**options)
        merging.check_merges(self.model, share)
        windows = Windows.parse(dict(self.preprocessing) | own, "Segmentation")
        if windows.whole and any(getattr(self.model, "input_shape", ())[1:3]):
            raise UserError("This model takes one size only, so it cannot see whole images.")
        changed = self._with(preprocessing=windows, ignore=ignore, merge_tokens=share)
        changed.describe()
        return changed

    def check_compiles(self) -> None:
        if self.preprocessing.whole:
            raise UserError("Whole images differ in size, and XLA and .tflite files need one size.")

    def input_specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        size = (None, None) if self.preprocessing.whole else self.preprocessing.size
        return {"images": tf.TensorSpec((batch_size, *size, 3), name="images")}

    def fixed_specs(self) -> dict[str, tf.TensorSpec]:
        return {"images": tf.TensorSpec((None, *self.preprocessing.size, 3), name="images")}

    def serve(self, raw: tf.Tensor, stages: Stages) -> Tensors:
        """Each image alone, and window by window, so that memory does not grow with the batch."""
        logits = self._on_windows(stages.network)

        def segment(encoded: tf.Tensor) -> Tensors:
            pixels = decode_image(encoded)
            scores = sliding.class_scores(logits, pixels, self.preprocessing)
            served = stages.postprocess({"logits": scores, "image_size": [tf.shape(pixels)[:2]]})
            return {name: values[0] for name, values in served.items()}

        specs = {
            "mask_bytes": tf.TensorSpec([], tf.string),
            "image_size": tf.TensorSpec([2], "int32"),
        }
        return tf.map_fn(segment, raw, fn_output_signature=specs, parallel_iterations=1)

    def _on_windows(self, network: Callable[[Tensors], Tensors]) -> sliding.Network:
        def logits(images: tf.Tensor) -> tf.Tensor:
            images = tf.ensure_shape(images, self.input_specs(None)["images"].shape)
            return tf.convert_to_tensor(network({"images": images})["logits"])

        return logits

    def preprocess(self, raw: tf.Tensor) -> Tensors:
        """Encoded images, (batch,) -> each one's first window, as `images`."""
        windows = self.preprocessing

        def first_window(encoded: tf.Tensor) -> tf.Tensor:
            image = padded_to(windows.view(decode_image(encoded)), windows.size)
            return tf.slice(image, (0, 0, 0), (*windows.size, 3))

        return {"images": tf.map_fn(first_window, raw, fn_output_signature=tf.float32)}

    def network(self, inputs: Tensors) -> Tensors:
        """`images` -> `logits`, (batch, height, width, classes)."""
        return {"logits": self.forward(inputs)["logits"]}

    def postprocess(self, outputs: Tensors) -> Tensors:
        """`logits` and `image_size` -> `mask_bytes`, (batch,): grey PNGs of class ids."""

        def encode(example: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            indices = sliding.best_classes(example[0][None], example[1])
            ids = tf.gather(tf.constant(self.class_ids, tf.uint8), indices)
            return tf.io.encode_png(ids[..., None], compression=3)

        sizes = tf.convert_to_tensor(outputs["image_size"])
        masks = tf.map_fn(encode, (outputs["logits"], sizes), fn_output_signature=tf.string)
        return {"mask_bytes": masks, "image_size": sizes}

    def litert_signatures(self, batch_size: int, device: str | None) -> dict[str, Any]:
        self.check_compiles()
        merging.check_runs_on(device, self.merge_tokens)
        return super().litert_signatures(batch_size, device)

    def litert_takes(self, other: Self) -> bool:
        return not other.preprocessing.whole and other.merge_tokens == self.merge_tokens

    def at_size(self, size: tuple[int, int]) -> Self:
        if self.preprocessing.whole:
            raise UserError("--size is a window's, so it does not go with --whole.")
        resized = self._with(preprocessing=self.preprocessing.at_size(size))
        resized._try_model()
        return resized

    def serving_batches(self, raw: Sequence[bytes]) -> Iterator[list[int]]:
        return ([index] for index in range(len(raw)))

    def result(
        self, name: str, raw: bytes, served: Arrays, threshold: float | None
    ) -> dict[str, Any]:
        if threshold is not None:
            raise UserError("--threshold does not apply to segmentation: each pixel gets a class.")
        mask = served_mask(bytes(served["mask_bytes"]))
        shares = np.bincount(mask.ravel(), minlength=256) / mask.size
        classes = [
            {"id": id, "label": label, "share": float(shares[id])}
            for id, label in zip(self.class_ids, self.labels, strict=True)
            if shares[id]
        ]
        return {"input": name, "mask": mask, "classes": sorted(classes, key=_largest_first)}

    def format_result(self, result: dict[str, Any]) -> str:
        shares = " | ".join(
            f"{each['label']} {each['share']:.1%}" for each in result["classes"][:5]
        )
        written = f" -> {result['mask']}" if isinstance(result["mask"], str) else ""
        return f"{result['input']}: {shares}{written}"

    def picture(self, result: dict[str, Any], raw: bytes) -> Image.Image:
        return draw_mask(decode_image(raw).numpy(), result["mask"], result["classes"])

    def write_result(self, result: dict[str, Any], raw: bytes, stem: Path) -> dict[str, Any]:
        mask, picture = (stem.with_name(f"{stem.name}.{x}") for x in ("mask.png", "overlay.jpg"))
        write_bytes(mask, tf.io.encode_png(result["mask"][..., None]).numpy())
        with staged(picture) as draft:
            self.picture(result, raw).save(draft, quality=92, subsampling=0)
        return result | {"mask": str(mask), "picture": str(picture)}

    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        return logit_distance(self.network(inputs)["logits"].numpy(), outputs["logits"])

    def served_gaps(self, expected: Arrays, found: Arrays) -> dict[str, float]:
        pairs = zip(expected["mask_bytes"], found["mask_bytes"], strict=True)
        return {"masks": max(float(np.mean(served_mask(a) != served_mask(b))) for a, b in pairs)}

    def forward(self, inputs: Tensors, training: bool = False) -> Tensors:
        """`images` -> `logits`, and `auxiliary_1` and so on if there are such heads."""
        images, outputs = inputs["images"], {}
        with tokens_merged(self.merge_tokens):
            heads = keras.tree.flatten(self.model(images, training=training))
        for place, maps in enumerate(heads):
            maps = tf.cast(maps, tf.float32)
            maps = maps if self.from_logits else tf.math.log(maps + 1e-7)
            if maps.shape[1:3] != images.shape[1:3] or None in maps.shape[1:3]:
                maps = tf.image.resize(maps, keras.ops.shape(images)[1:3])
            outputs[f"auxiliary_{place}" if place else "logits"] = maps
        return outputs


def _windows(size: tuple[int, int], **steps: Any) -> Windows:
    short_side = steps.get("short_side") or min(size)
    stride = [max(2 * side // 3, 1) for side in size]
    usual = {"size": size, "stride": stride, "short_side": short_side, "long_side": 4 * short_side}
    return Windows.parse(usual | given(**steps), "Segmentation")


def _largest_first(entry: dict[str, Any]) -> float:
    return -entry["share"]
