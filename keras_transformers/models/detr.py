"""DETR, of "End-to-End Object Detection with Transformers"."""

from typing import Any, cast

import keras
from keras import ops

from keras_transformers.layers import (
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    LayerNorm,
    PositionalEncoding,
)
from keras_transformers.layers.base import Shape, Tensor, built_dense, register
from keras_transformers.layers.rows import by_rows
from keras_transformers.models.backbones import map_channels
from keras_transformers.models.detector import (
    Detector,
    draw_as_one_matrix,
    flattened,
    for_each_image,
    shrunk_mask,
)


@register
class DETR(Detector):
    """Its last logit is "no object". `Detector` describes the inputs and outputs.

    Args:
        norm_between_blocks: Also feed each decoder block's normed output on, and norm the last
            twice. The paper does not; transformers does for a model with `auxiliary_loss`.
        **kwargs: The arguments of `Detector`.

    Example:
        >>> model = DETR(num_classes=3, backbone="resnet18", depth=1, width=32, num_queries=10)
        >>> tuple(model(keras.ops.zeros((2, 64, 96, 3))).shape)
        (2, 1, 10, 8)
    """

    def __init__(self, *args: Any, norm_between_blocks: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **{"name": "detr", **kwargs})
        self.norm_between_blocks = norm_between_blocks
        self.build(None)

    def build(self, input_shape: Shape | None) -> None:
        if self.built:
            return
        policy, tokens_shape = {"dtype": self.dtype_policy}, (None, None, self.width)
        channels = map_channels(self.backbone)[-1]
        self.projection = built_dense("projection", channels, self.width, **policy)
        self.positions = PositionalEncoding("sine_2d", add=False, name="positions", **policy)
        self.positions.build((None, None, None, self.width))
        self.encoder = Encoder(EncoderBlock(**self._block_options()), self.depth, name="encoder")
        self.encoder.build(tokens_shape)
        block = DecoderBlock(**self._block_options(), causal=False)
        self.decoder = Decoder(block, self.decoder_depth, final_norm=True, name="decoder")
        self.decoder.build(tokens_shape, tokens_shape)
        unit_normal = keras.initializers.RandomNormal(stddev=1.0)
        self.queries = self.add_weight((self.num_queries, self.width), unit_normal, name="queries")
        self.heads = self._built_heads("heads", self.num_classes + 1)
        for block in self.encoder.blocks + self.decoder.blocks:
            draw_as_one_matrix(block.attention)
        for block in self.decoder.blocks:
            draw_as_one_matrix(block.cross_attention)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        maps, mask = self._features(inputs, training)
        grid = by_rows(self.projection, maps[-1])
        mask = shrunk_mask(mask, grid)
        positions = flattened(self.positions(grid, mask=mask))
        mask = flattened(mask)
        memory = self.encoder(flattened(grid), positions=positions, mask=mask, training=training)

        # The decoder starts from nothing; the learned queries act as its positions.
        queries = for_each_image(self.queries, memory)
        # Zeros that cannot be folded: LiteRT's GPU refuses a product with a constant left side.
        tokens = ops.zeros_like(queries) + ops.relu(-ops.abs(memory[:, :1]))
        layers, norm = [], cast(LayerNorm, self.decoder.norm)
        for block in self.decoder.blocks:
            tokens = block(
                tokens,
                memory,
                positions=queries,
                memory_positions=positions,
                memory_mask=mask,
                training=training,
            )
            layers.append(norm(tokens))
            tokens = layers[-1] if self.norm_between_blocks else tokens
        if self.norm_between_blocks:
            layers[-1] = norm(tokens)
        boxes, logits = self.heads(ops.stack(layers, axis=1))
        return ops.concatenate([ops.sigmoid(boxes), logits], axis=-1)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Tensor:
        return self._predictions_spec(inputs, self.num_classes + 1)
