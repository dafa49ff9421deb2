"""What DETR and Deformable DETR share: the backbone, its masks and the prediction heads."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_transformers.layers import MultiHeadAttention
from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    built_dense,
    copy_weights,
    weights_outside,
)
from keras_transformers.layers.rows import by_rows
from keras_transformers.models.presets import HasPresets
from keras_transformers.models.resnet import ResNet

BLOCK_OPTIONS = (
    *("num_heads", "hidden_dim", "activation"),
    *("dropout", "attention_dropout", "hidden_dropout"),
)
NORM_EPSILON = 1e-5
# The papers leave the stem and the first stage as ImageNet made them.
AS_BACKBONE = {"name": "backbone", "frozen_stages": 1}


class Heads(keras.layers.Layer):
    """(..., width) -> the boxes before their sigmoid, (..., 4), and the logits, in float32."""

    def __init__(self, num_logits: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_logits = num_logits

    def build(self, input_shape: Shape) -> None:
        width, policy = input_shape[-1], {"dtype": self.dtype_policy}
        self.classes = built_dense("classes", width, self.num_logits, **policy)
        self.box_layers = [
            built_dense("box_0", width, width, activation="relu", **policy),
            built_dense("box_1", width, width, activation="relu", **policy),
            built_dense("box_2", width, 4, **policy),
        ]

    def call(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        boxes = tokens
        for dense in self.box_layers:
            boxes = by_rows(dense, boxes)
        return ops.cast(boxes, "float32"), ops.cast(by_rows(self.classes, tokens), "float32")


class Detector(HasPresets, Configured, keras.Model):
    """Images, or (images, mask) -> (batch, decoder_depth, num_queries, 4 + logits), in float32.

    Images are (batch, height, width, 3), padded at the bottom and the right. The mask, (batch,
    height, width), is True where they are not. Each prediction is a box (centre x, centre y, width,
    height) as shares of the unpadded image, then its logits. The last layer's are the result.

    Args:
        num_classes: The number of classes, without "no object".
        backbone: A `ResNet` preset's name, or any Keras model that gives a feature map or several,
            from fine to coarse.
        depth: Blocks in the encoder, and in the decoder unless `decoder_depth` is given.
        width: Width of a token.
        num_queries: The most objects that an image can have.
        num_heads, hidden_dim, activation, dropout, attention_dropout, hidden_dropout: As in
            `EncoderBlock`.
    """

    def __init__(
        self,
        num_classes: int,
        backbone: str | keras.Model = "resnet50",
        *,
        depth: int = 6,
        decoder_depth: int | None = None,
        width: int = 256,
        num_heads: int = 8,
        hidden_dim: int = 2048,
        num_queries: int = 100,
        activation: str = "relu",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        hidden_dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(num_classes, num_queries) < 1:
            raise ValueError("`num_classes` and `num_queries` must be at least 1.")
        self.num_classes = num_classes
        if isinstance(backbone, str):
            backbone = ResNet.from_preset(backbone, **AS_BACKBONE, dtype=self.dtype_policy)
        self.backbone: keras.Model = backbone
        self.depth = depth
        self.decoder_depth = decoder_depth or depth
        self.width = width
        self.num_heads = num_heads
        self.hidden_dim = hidden_dim
        self.num_queries = num_queries
        self.activation = activation
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.hidden_dropout = hidden_dropout

    def _block_options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in BLOCK_OPTIONS}
        return {**options, "norm_epsilon": NORM_EPSILON, "dtype": self.dtype_policy}

    def _built_heads(self, name: str, num_logits: int) -> Heads:
        heads = Heads(num_logits, name=name, dtype=self.dtype_policy)
        heads.build((None, self.width))
        return heads

    def _features(self, inputs: Any, training: bool | None) -> tuple[list[Tensor], Tensor | None]:
        images, mask = inputs if isinstance(inputs, list | tuple) else (inputs, None)
        return keras.tree.flatten(self.backbone(images, training=training)), mask

    def _predictions_spec(self, inputs: Any, num_logits: int) -> Tensor:
        batch = keras.tree.flatten(inputs)[0].shape[0]
        return keras.KerasTensor((batch, self.decoder_depth, self.num_queries, 4 + num_logits))

    def adapted(self, classes: Sequence[int | None] | None = None, **overrides: Any) -> Self:
        """A copy with these weights, for fine-tuning.

        Args:
            classes: For each of the copy's classes, the one here that it starts as, or None.
            **overrides: Constructor arguments that leave the weights' shapes alone.
        """
        count = {} if classes is None else {"num_classes": len(classes)}
        if "backbone" in overrides:
            raise ValueError("The trained backbone cannot be swapped for another.")
        copy = type(self).from_config({**self.get_config(), **overrides, **count})
        copy.backbone.set_weights(self.backbone.get_weights())
        sources, targets = (weights_outside(model, model.backbone) for model in (self, copy))
        for path in sources.keys() & targets.keys():
            if classes is not None and "/classes/" in path:
                sources[path] = self._kept_classes(sources[path], targets[path], classes, path)
        copy_weights(sources, targets)
        return copy

    def _kept_classes(
        self, old: Tensor, fresh: Tensor, classes: Sequence[int | None], path: str
    ) -> np.ndarray:
        old, new = ops.convert_to_numpy(old), np.array(ops.convert_to_numpy(fresh))
        if all(index is None for index in classes):
            return new
        # Beside trained classes, a random one would outshout them all; an average one does not.
        average = old[..., : self.num_classes].mean(axis=-1)
        for place, index in enumerate(classes):
            new[..., place] = average if index is None else old[..., index]
        new[..., len(classes) :] = old[..., self.num_classes :]
        return new


def shrunk_mask(mask: Tensor | None, features: Tensor) -> Tensor | None:
    """The mask at the size of `features`, as 0 and 1: the nearest cells by PyTorch's rule."""
    if mask is None:
        return None
    for axis in (1, 2):
        old, new = ops.shape(mask)[axis], ops.shape(features)[axis]
        mask = ops.take(mask, ops.arange(new, dtype="int32") * old // new, axis=axis)
    return ops.cast(mask, "float32")


def flattened(grid: Tensor | None) -> Tensor | None:
    """(batch, rows, columns, ...) -> (batch, rows * columns, ...)."""
    if grid is None:
        return None
    batch, rows, columns, *rest = ops.shape(grid)
    return ops.reshape(grid, (batch, rows * columns, *rest))


def for_each_image(table: Tensor, like: Tensor) -> Tensor:
    """(rows, width) -> (batch, rows, width), with the batch and the dtype of `like`."""
    return ops.tile(ops.expand_dims(ops.cast(table, like.dtype), 0), (ops.shape(like)[0], 1, 1))


def draw_as_one_matrix(attention: MultiHeadAttention) -> None:
    """The papers' Xavier draw counts the query, key and value kernels as one wide matrix."""
    for dense in (attention.query_dense, attention.key_dense, attention.value_dense):
        dense.kernel.assign(dense.kernel * 0.5**0.5)
