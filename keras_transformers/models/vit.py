"""The Vision Transformer of "An Image is Worth 16x16 Words"."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_transformers.layers import Encoder, EncoderBlock, PatchEmbedding, PositionalEncoding
from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    as_pair,
    built_dense,
    check_choice,
    copy_weights,
    register,
    weights_by_path,
)
from keras_transformers.layers.interpolation import resize_grid
from keras_transformers.layers.patch_embedding import flatten_grid
from keras_transformers.layers.token_merging import share_to_merge
from keras_transformers.models.hybrid_stem import HybridStem
from keras_transformers.models.presets import HasPresets

POOLINGS = ("token", "mean", "token_and_mean")


@register
class ViT(HasPresets, Configured, keras.Model):
    """Images (batch, height, width, channels) -> logits (batch, num_classes).

    The model takes images of any size, and resizes its grid of positions to fit.

    Args:
        patch_size: Side of a patch, in pixels; for a hybrid, in cells of the feature map.
        depth: Number of blocks.
        width: Width of a token.
        num_heads: Attention heads.
        hidden_dim: Hidden width of the feed-forward networks.
        num_classes: With None there is no head, and the result is the pooled features.
        image_size: The (height, width) that the learned positions are stored for.
        channels: Channels of an image.
        pooling: "token" reads a class token. "mean" averages the patches and has no class token.
            "token_and_mean" joins the two, as DINOv2's classifiers do.
        positions: "learned_2d", or "sine_2d" for fixed ones.
        resize_method: How learned positions are resized; see `PositionalEncoding`.
        representation_dim: Width of a dense tanh layer before the head, as in pre-training.
        resnet_stages: For a hybrid: the number of bottlenecks in each stage of its ResNet.
        dropout: After the positions, after attention and after both feed-forward layers.
        activation, gated, norm_epsilon, attention_dropout, stochastic_depth, layer_scale: As in
            `EncoderBlock`.
        final_norm: Whether a layer norm follows the last block. SETR's backbone has none.

    Example:
        >>> model = ViT.from_preset("vit_ti16", num_classes=10)
        >>> tuple(model(keras.ops.zeros((1, 96, 160, 3))).shape)
        (1, 10)
    """

    def __init__(
        self,
        patch_size: int,
        depth: int,
        width: int,
        num_heads: int,
        hidden_dim: int,
        num_classes: int | None = 1000,
        image_size: int | tuple[int, int] = (224, 224),
        channels: int = 3,
        pooling: str = "token",
        positions: str = "learned_2d",
        resize_method: str = "bilinear_aligned",
        representation_dim: int | None = None,
        resnet_stages: Sequence[int] | None = None,
        activation: str = "gelu_tanh",
        gated: bool = False,
        norm_epsilon: float = 1e-6,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        layer_scale: float | None = None,
        final_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"name": "vit", **kwargs})
        check_choice("pooling", pooling, POOLINGS)
        check_choice("positions", positions, ("learned_2d", "sine_2d"))
        self.patch_size = patch_size
        self.depth = depth
        self.width = width
        self.num_heads = num_heads
        self.hidden_dim = hidden_dim
        self.num_classes = num_classes
        self.image_size = as_pair(image_size)
        self.channels = channels
        self.pooling = pooling
        self.positions = positions
        self.resize_method = resize_method
        self.representation_dim = representation_dim
        self.resnet_stages = tuple(resnet_stages) if resnet_stages else None
        self.activation = activation
        self.gated = gated
        self.norm_epsilon = norm_epsilon
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.stochastic_depth = stochastic_depth
        self.layer_scale = layer_scale
        self.final_norm = final_norm
        # The arguments fix every weight's shape, so the model is ready before its first call.
        self.build((None, *self.image_size, channels))

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        policy = {"dtype": self.dtype_policy}
        self.stem = None
        if self.resnet_stages:
            self.stem = HybridStem(self.resnet_stages, name="stem", **policy)
            self.stem.build(input_shape)
            input_shape = self.stem.compute_output_shape(input_shape)

        self.patches = PatchEmbedding(
            self.patch_size, self.width, flatten=False, name="patches", **policy
        )
        self.patches.build(input_shape)
        self.grid_positions = PositionalEncoding(
            self.positions,
            resize_method=self.resize_method,
            normalize=False,
            add=False,
            name="positions",
            **policy,
        )
        self.grid_positions.build(self.patches.compute_output_shape(input_shape))
        if self.pooling != "mean":
            self.class_token = self.add_weight((self.width,), "zeros", name="class_token")
            initializer = keras.initializers.RandomNormal(stddev=0.02)
            self.class_position = self.add_weight((self.width,), initializer, name="class_position")
        self.token_dropout = keras.layers.Dropout(self.dropout, name="dropout", **policy)

        block = EncoderBlock(
            self.num_heads,
            self.hidden_dim,
            activation=self.activation,
            gated=self.gated,
            norm_first=True,
            norm_epsilon=self.norm_epsilon,
            dropout=self.dropout,
            hidden_dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            stochastic_depth=self.stochastic_depth,
            layer_scale=self.layer_scale,
        )
        self.encoder = Encoder(block, self.depth, self.final_norm, name="encoder", **policy)
        self.encoder.build((None, None, self.width))

        pooled_dim = self.width * (2 if self.pooling == "token_and_mean" else 1)
        self.feature_dim = self.representation_dim or pooled_dim
        self.representation = self.head = None
        if self.representation_dim:
            self.representation = built_dense(
                "representation", pooled_dim, self.feature_dim, activation="tanh", **policy
            )
        if self.num_classes:
            self.head = built_dense(
                "head", self.feature_dim, self.num_classes, kernel_initializer="zeros", **policy
            )

    @property
    def stride(self) -> int:
        """The pixels from one token to the next."""
        return self.patch_size * (1 if self.stem is None else self.stem.stride)

    def _grid(self, images: Tensor) -> Tensor:
        return self.patches(images if self.stem is None else self.stem(images))

    def _embed(self, grid: Tensor, class_token: bool, training: bool | None) -> Tensor:
        """The patches -> the encoder's input, (batch, tokens, width), any class token first."""
        tokens, positions = flatten_grid(grid), flatten_grid(self.grid_positions(grid))
        if class_token and self.pooling != "mean":
            # The class token rides on the positions, which fold into one constant. Joined to the
            # patches instead, a float16 constant makes LiteRT's GPU return zeros.
            first = ops.cast(ops.add(self.class_token, self.class_position), positions.dtype)
            positions = ops.concatenate([ops.reshape(first, (1, 1, -1)), positions], axis=1)
            # That GPU also pads a batch correctly only when it has four axes.
            tokens = ops.squeeze(
                ops.pad(ops.expand_dims(tokens, 1), ((0, 0), (0, 0), (1, 0), (0, 0))), 1
            )
        return self.token_dropout(tokens + positions, training=training)

    def _encoded(self, tokens: Tensor, training: bool | None, **options: Any) -> Any:
        share = 0.0 if training else share_to_merge()
        return self.encoder(tokens, merge_tokens=share, training=training, **options)

    def encode(self, images: Tensor, training: bool | None = None) -> Tensor:
        """Images -> every token after the final norm, (batch, tokens, width)."""
        return self(images, return_tokens=True, training=training)

    def feature_maps(
        self, images: Tensor, class_token: bool = True, training: bool | None = None
    ) -> list[Tensor]:
        """Images -> each block's patch tokens, not normed, (batch, rows, columns, width).

        Without `class_token`, the blocks never see that token.
        """
        grid = self._grid(images)
        tokens = self._embed(grid, class_token, training)
        outputs = self._encoded(tokens, training, return_all_blocks=True)
        if class_token and self.pooling != "mean":
            outputs = [tokens[:, 1:] for tokens in outputs]
        return [ops.reshape(tokens, ops.shape(grid)) for tokens in outputs]

    def call(
        self, images: Tensor, return_tokens: bool = False, training: bool | None = None
    ) -> Tensor:
        tokens = self._embed(self._grid(images), class_token=True, training=training)
        if return_tokens:
            return self._encoded(tokens, training)
        # When only the class token is read, the last block need not compute the other rows.
        rows = 1 if self.pooling == "token" else None
        tokens = self._encoded(tokens, training, rows=rows)
        features = self._pool(tokens)
        if self.representation is not None:
            features = self.representation(features)
        return features if self.head is None else self.head(features)

    def _pool(self, tokens: Tensor) -> Tensor:
        if self.pooling == "mean":
            return ops.mean(tokens, axis=1)
        # LiteRT's GPU refuses `tokens[:, 0]`.
        first = ops.reshape(tokens[:, :1], (-1, self.width))
        if self.pooling == "token":
            return first
        return ops.concatenate([first, ops.mean(tokens[:, 1:], axis=1)], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_classes or self.feature_dim)

    def compute_output_spec(
        self, images: Tensor, return_tokens: bool = False, training: bool | None = None
    ) -> Tensor:
        if not return_tokens:
            return keras.KerasTensor(self.compute_output_shape(images.shape), self.compute_dtype)
        features = (
            images.shape if self.stem is None else self.stem.compute_output_shape(images.shape)
        )
        batch, rows, columns, width = self.patches.compute_output_shape(features)
        count = None if None in (rows, columns) else rows * columns + (self.pooling != "mean")
        return keras.KerasTensor((batch, count, width), self.compute_dtype)

    def adapted(self, num_classes: int | None = None, **overrides: Any) -> Self:
        """A copy with these weights, for fine-tuning.

        Args:
            num_classes: If given, the copy has a fresh head of this size and, as in the paper,
                no representation layer.
            **overrides: Constructor arguments that leave the weights' shapes alone, such as
                `dropout`; or `image_size`, to store the positions resized.
        """
        if num_classes is None:
            return self.copied(**overrides)
        overrides = {"num_classes": num_classes, "representation_dim": None, **overrides}
        return self.copied(without=("head/", "representation/"), **overrides)

    def copied(self, without: tuple[str, ...] = (), **overrides: Any) -> Self:
        """A copy that has all these weights but those whose paths start with `without`."""
        copy = type(self).from_config({**self.get_config(), **overrides})
        sources, targets = weights_by_path(self, without), weights_by_path(copy, without)
        if (table := "positions/table") in sources and table in targets:
            rows, columns, _ = targets[table].shape
            sources[table] = resize_grid(sources[table], rows, columns, copy.resize_method)
        copy_weights(sources, targets)
        return copy
