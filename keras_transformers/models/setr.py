"""SETR, of "Rethinking Semantic Segmentation from a Sequence-to-Sequence Perspective"."""

import math
from typing import Any, Self

import keras
from keras import ops

from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    as_pair,
    check_choice,
    constructor_arguments,
    copy_weights,
    register,
    weights_outside,
)
from keras_transformers.layers.upsampling import resize
from keras_transformers.losses.pixel_loss import AUXILIARY_WEIGHT
from keras_transformers.models.backbones import map_channels
from keras_transformers.models.presets import PRESETS, HasPresets
from keras_transformers.models.setr_heads import Fusion, MLAHead, UpsamplingHead, classifier
from keras_transformers.models.vit import ViT

# The blocks of 24 that MLA fuses, and that the other two heads' auxiliary heads read.
TAPS = {"naive": (9, 14, 19), "pup": (9, 14, 19, 23), "mla": (5, 11, 17, 23)}


def taps(head: str, depth: int) -> tuple[int, ...]:
    """The blocks at the same shares of `depth`, which all but one published setting are."""
    if (head, depth) == ("naive", 12):
        return 2, 5, 8
    return tuple(math.ceil((tap + 1) * depth / 24) - 1 for tap in TAPS[head])


@register
class SETR(HasPresets, Configured, keras.Model):
    """Images (batch, height, width, 3) -> float32 logits (batch, height, width, num_classes).

    Images may have any height and width. With `training=True`, a model with auxiliary heads gives
    a list: those logits, then each auxiliary head's. `fit` adds their losses with weight 0.4.

    Args:
        num_classes: The number of classes.
        backbone: A `ViT` preset's name; or a `ViT`, of which SETR trains a copy that has no
            pooling head, final norm or dropout. Or any other Keras model that gives feature maps:
            a Naive or a PUP head then reads the last of them, and there are no auxiliary heads.
        head: "naive", "pup" (progressive upsampling) or "mla" (multi-level aggregation).
        image_size: The (height, width) that positions are stored for: best, that of the training
            crops. Defaults to a ViT's own.
        channels: Of the head's feature maps. MLA's streams have half as many.
        stages: The PUP head's convolutions. Each but the last is followed by a doubling.
        auxiliary: Whether there are auxiliary heads.
        class_token: Whether the blocks see the backbone's class token. By default, as in the
            paper, they do except under MLA. A backbone that is mostly frozen needs it.

    Example:
        >>> model = SETR.from_preset("setr_micro", num_classes=5)
        >>> tuple(model(keras.ops.zeros((2, 30, 45, 3))).shape)
        (2, 30, 45, 5)
    """

    def __init__(
        self,
        num_classes: int,
        backbone: str | keras.Model = "vit_l16",
        head: str = "pup",
        *,
        image_size: int | tuple[int, int] | None = None,
        channels: int = 256,
        stages: int = 4,
        auxiliary: bool = True,
        class_token: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"name": "setr", **kwargs})
        check_choice("head", head, TAPS)
        if min(num_classes, channels - 1, stages) < 1:
            raise ValueError("`num_classes` and `stages` must be at least 1, and `channels` 2.")
        self.num_classes = num_classes
        self._is_on_vit = isinstance(backbone, str | ViT)
        if self._is_on_vit:
            backbone = _as_backbone(backbone, image_size, self.dtype_policy)
            image_size = backbone.image_size
        elif head == "mla":
            raise ValueError(f"MLA fuses a ViT's blocks, which a {type(backbone).__name__} lacks.")
        self.backbone: keras.Model = backbone
        self.head = head
        self.image_size = image_size and as_pair(image_size)
        self.channels = channels
        self.stages = stages
        self.auxiliary = auxiliary
        self.class_token = head != "mla" if class_token is None else class_token
        self.build(None)

    def build(self, input_shape: Shape | None) -> None:
        if self.built:
            return
        policy, channels, classes = {"dtype": self.dtype_policy}, self.channels, self.num_classes
        self.taps = taps(self.head, self.backbone.depth) if self._is_on_vit else ()
        names = [f"auxiliary_head_{at}" for at in range(len(self.taps)) if self.auxiliary]
        self.decoder: MLAHead | UpsamplingHead
        if self.head == "mla":
            count = len(self.taps)
            self.fusion = Fusion(count, self.backbone.width, channels, name="fusion", **policy)
            self.decoder = MLAHead(count, channels, classes, name="head", **policy)
            self.auxiliary_heads = [
                classifier(1, channels, classes, name, use_bias=False, **policy) for name in names
            ]
            return
        width = self.backbone.width if self._is_on_vit else map_channels(self.backbone)[-1]
        sizes = width, channels, classes
        main = auxiliary = (1, [1])
        if self.head == "pup":
            main, auxiliary = (3, [2] * (self.stages - 1) + [1]), (3, [4])
        self.decoder = UpsamplingHead(*sizes, *main, name="head", **policy)
        self.auxiliary_heads = [UpsamplingHead(*sizes, *auxiliary, name=n, **policy) for n in names]

    def call(self, images: Tensor, training: bool | None = None) -> Tensor | list[Tensor]:
        _, height, width, _ = ops.shape(images)
        stride = self.backbone.stride if self._is_on_vit else 1
        below, beside = (-side % stride for side in (height, width))
        fits = all(isinstance(margin, int) and margin == 0 for margin in (below, beside))
        if not fits:
            images = ops.pad(images, ((0, 0), (0, below), (0, beside), (0, 0)))

        if self._is_on_vit:
            grids = self.backbone.feature_maps(images, self.class_token, training)
        else:
            grids = keras.tree.flatten(self.backbone(images, training=training))
        tapped = [grids[tap] for tap in self.taps]
        if self.head == "mla":
            tapped = self.fusion(tapped, training=training)
        outputs = [self.decoder(tapped if self.head == "mla" else grids[-1], training=training)]
        if training and self.auxiliary:
            pairs = zip(self.auxiliary_heads, tapped, strict=True)
            outputs += [head(maps, training=training) for head, maps in pairs]

        outputs = [resize(ops.cast(x, "float32"), height + below, width + beside) for x in outputs]
        if not fits:
            outputs = [logits[:, :height, :width] for logits in outputs]
        return outputs if len(outputs) > 1 else outputs[0]

    def compute_output_spec(self, images: Tensor, training: bool | None = None) -> Any:
        count = 1 + len(self.auxiliary_heads) if training else 1
        outputs = [keras.KerasTensor((*images.shape[:3], self.num_classes)) for _ in range(count)]
        return outputs if count > 1 else outputs[0]

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        main, *others = keras.tree.flatten(y_pred)
        loss = super().compute_loss(x, y, main, sample_weight, training)
        for logits in others:
            function = keras.losses.get(self.loss)
            if not isinstance(function, keras.losses.Loss):
                raise ValueError("Compile a SETR with one `keras.losses.Loss` object.")
            loss += AUXILIARY_WEIGHT * function(y, logits, sample_weight)
        return loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, y, keras.tree.flatten(y_pred)[0], sample_weight)

    def adapted(self, num_classes: int | None = None, **overrides: Any) -> Self:
        """A copy with these weights, for fine-tuning.

        Args:
            num_classes: If given, each head of the copy ends in a fresh layer of this size.
            **overrides: `image_size`; or `auxiliary`, to drop those heads or add fresh ones.
        """
        if "backbone" in overrides:
            raise ValueError("The trained backbone cannot be swapped for another.")
        own = {name: getattr(self, name) for name in constructor_arguments(type(self))}
        arguments = {**own, **overrides, "num_classes": num_classes or self.num_classes}
        if self._is_on_vit:
            arguments["backbone"] = self.backbone.copied(image_size=arguments["image_size"])
        else:
            arguments["backbone"] = keras.saving.deserialize_keras_object(
                keras.saving.serialize_keras_object(self.backbone)
            )
            arguments["backbone"].set_weights(self.backbone.get_weights())
        copy = type(self)(**arguments, name=self.name, dtype=self.dtype_policy)
        fresh = ["auxiliary_head"] * (copy.auxiliary != self.auxiliary)
        if num_classes is not None:
            fresh += ["/classes/", *["auxiliary_head"] * (self.head == "mla")]
        sources, targets = (
            {
                path: weight
                for path, weight in weights_outside(model, model.backbone).items()
                if not any(part in path for part in fresh)
            }
            for model in (self, copy)
        )
        copy_weights(sources, targets)
        return copy


def _as_backbone(vit: str | ViT, image_size: Any, policy: keras.DTypePolicy) -> ViT:
    options: dict[str, Any] = {
        **{"name": "backbone", "num_classes": None, "representation_dim": None},
        **{"final_norm": False, "dropout": 0.0, "attention_dropout": 0.0},
        **{"resize_method": "bilinear", "dtype": policy.name},
    }
    if image_size is not None:
        options["image_size"] = as_pair(image_size)
    if isinstance(vit, str):
        check_choice("backbone", vit, PRESETS["ViT"])
        return ViT(**{**PRESETS["ViT"][vit], **options})
    # One that was saved with a SETR is used as it is.
    if not vit.final_norm and options.get("image_size", vit.image_size) == vit.image_size:
        return vit
    return vit.copied(without=("head/", "representation/", "encoder/norm/"), **options)
