"""Deformable DETR, of "Deformable Transformers for End-to-End Object Detection"."""

import math
from typing import Any

import keras
from keras import ops

from keras_transformers.layers import (
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    LayerNorm,
    MultiScaleDeformableAttention,
)
from keras_transformers.layers.base import Shape, Tensor, built_dense, gather_rows, given, register
from keras_transformers.layers.positions import sinusoids
from keras_transformers.layers.rows import by_rows
from keras_transformers.losses.matching_loss import as_one_class
from keras_transformers.models.backbones import map_channels
from keras_transformers.models.detector import (
    NORM_EPSILON,
    Detector,
    Heads,
    draw_as_one_matrix,
    for_each_image,
)
from keras_transformers.models.pyramid import Pyramid

CLASS_PRIOR = 0.01
# Stands in for infinity, and is finite in float16.
SURE_LOGIT = 1e4


class Proposals(keras.layers.Layer):
    """The first of two stages: every cell proposes a box, and the best ones become the queries."""

    def __init__(self, num_classes: int, num_queries: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes, self.num_queries = num_classes, num_queries
        self.autocast = False

    def compute_mask(self, memory: Tensor, previous_mask: Tensor | None) -> None:
        """A padded cell's proposal is scored like any other."""

    def build(self, memory_shape: Shape) -> None:
        width, policy = memory_shape[-1], {"dtype": self.dtype_policy}
        self.cell_dense = built_dense("cells", width, width, **policy)
        self.cell_norm = LayerNorm(NORM_EPSILON, name="cell_norm", **policy)
        self.cell_norm.build((width,))
        self.heads = Heads(self.num_classes, name="heads", **policy)
        self.heads.build((None, width))
        self.query_dense = built_dense("queries", 2 * width, 2 * width, **policy)
        self.query_norm = LayerNorm(NORM_EPSILON, name="query_norm", **policy)
        self.query_norm.build((2 * width,))

    def call(
        self, memory: Tensor, centres: Tensor, levels: Tensor, cell_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Every cell's prediction; the best boxes; and their queries, twice as wide as a token."""
        sizes = ops.ones_like(centres) * ops.expand_dims(0.05 * 2**levels, 1)
        anchors = ops.concatenate([centres, sizes], axis=-1)
        is_valid = ops.min(ops.minimum(anchors, 1 - anchors), axis=-1, keepdims=True) > 0.01
        if cell_mask is not None:
            is_valid = is_valid & (ops.expand_dims(cell_mask, -1) > 0)
        cells = by_rows(self.cell_dense, memory * ops.cast(is_valid, memory.dtype))
        changes, logits = self.heads(self.cell_norm(cells))
        boxes = ops.sigmoid(changes + ops.where(is_valid, _logit(anchors), SURE_LOGIT))

        # The padding lets an image have fewer cells than there are queries.
        margins = ((0, 0), (0, self.num_queries), (0, 0))
        scores = ops.squeeze(ops.pad(logits[..., :1], margins, constant_values=-SURE_LOGIT), 2)
        best = ops.minimum(ops.top_k(scores, self.num_queries)[1], ops.shape(boxes)[1] - 1)
        chosen, width = ops.stop_gradient(gather_rows(boxes, best)), memory.shape[-1]
        codes = sinusoids(chosen * (2 * math.pi), width // 2)
        codes = ops.reshape(codes, (-1, self.num_queries, 2 * width))
        queries = self.query_norm(by_rows(self.query_dense, codes))
        return ops.concatenate([boxes, logits], axis=-1), chosen, queries


@register
class DeformableDETR(Detector):
    """It has a sigmoid for each class. `Detector` describes the inputs and outputs.

    With two stages, the output is a pair, whose second part is every cell's proposal, (batch,
    cells, 4 + num_classes). `compile` then applies its one loss to both.

    Args:
        num_levels: Feature maps: up to three of the backbone's, and the rest made from its last.
        num_points: Points that a head reads in each map.
        refine_boxes: Whether each decoder layer starts from the boxes of the one before.
        two_stage: Whether the encoder proposes the queries. It needs `refine_boxes`.
        **kwargs: The arguments of `Detector`, with the paper's 300 queries and hidden width 1024.

    Example:
        >>> model = DeformableDETR(3, backbone="resnet18", depth=1, width=64, num_queries=10)
        >>> tuple(model(keras.ops.zeros((2, 64, 96, 3))).shape)
        (2, 1, 10, 7)
    """

    def __init__(
        self,
        *args: Any,
        num_levels: int = 4,
        num_points: int = 4,
        refine_boxes: bool = False,
        two_stage: bool = False,
        **kwargs: Any,
    ) -> None:
        usual = {"name": "deformable_detr", "hidden_dim": 1024, "num_queries": 300}
        super().__init__(*args, **{**usual, **kwargs})
        if two_stage and not refine_boxes:
            raise ValueError("`two_stage` needs `refine_boxes`.")
        self.num_levels = num_levels
        self.num_points = num_points
        self.refine_boxes = refine_boxes
        self.two_stage = two_stage
        self.build(None)

    def build(self, input_shape: Shape | None) -> None:
        if self.built:
            return
        policy, tokens_shape = {"dtype": self.dtype_policy}, (None, None, self.width)
        self.pyramid = Pyramid(
            map_channels(self.backbone), self.width, self.num_levels, name="pyramid", **policy
        )

        def deformable(name: str) -> MultiScaleDeformableAttention:
            sizes = (self.num_heads, self.num_levels, self.num_points)
            return MultiScaleDeformableAttention(*sizes, name=name, **policy)

        options = self._block_options()
        encoder_block = EncoderBlock(**options, attention=deformable("attention"))
        self.encoder = Encoder(encoder_block, self.depth, name="encoder")
        self.encoder.build(tokens_shape)
        block = DecoderBlock(**options, causal=False, cross_attention=deformable("cross_attention"))
        self.decoder = Decoder(block, self.decoder_depth, name="decoder")
        self.decoder.build(tokens_shape, tokens_shape)
        for block in self.decoder.blocks:
            draw_as_one_matrix(block.attention)

        if self.two_stage:
            self.proposals = Proposals(
                self.num_classes, self.num_queries, name="proposals", **policy
            )
            self.proposals.build(tokens_shape)
            _start_neutral(self.proposals.heads)
        else:
            shape, unit_normal = (self.num_queries, 2 * self.width), keras.initializers.RandomNormal
            self.queries = self.add_weight(shape, unit_normal(stddev=1.0), name="queries")
            self.reference_dense = built_dense("references", self.width, 2, **policy)
        count = self.decoder_depth if self.refine_boxes else 1
        self.heads = [self._built_heads(f"heads_{at}", self.num_classes) for at in range(count)]
        for heads in self.heads:
            # A point has no size to start from, so the first boxes start at an eighth of the image.
            _start_neutral(heads, -2.0 if heads is self.heads[0] and not self.two_stage else 0.0)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        cells = self.pyramid(*self._features(inputs, training))
        mask = cells.get("mask")
        layout = given(level_shapes=cells["level_shapes"], valid_shares=cells.get("valid_shares"))
        memory = self.encoder(
            cells["tokens"],
            positions=cells["positions"],
            attention_inputs={"references": cells["centres"], **layout},
            mask=mask,
            training=training,
        )

        if self.two_stage:
            proposed = self.proposals(memory, cells["centres"], cells["levels"], mask)
            proposals, references, queries = proposed
        else:
            queries = for_each_image(self.queries, memory)
        positions, tokens = queries[..., : self.width], queries[..., self.width :]
        if not self.two_stage:
            references = ops.sigmoid(ops.cast(by_rows(self.reference_dense, positions), "float32"))

        layers = []
        for index, block in enumerate(self.decoder.blocks):
            tokens = block(
                tokens,
                memory,
                positions=positions,
                cross_attention_inputs={"references": references, **layout},
                memory_mask=mask,
                training=training,
            )
            changes, logits = self.heads[index if self.refine_boxes else 0](tokens)
            boxes = _moved(references, changes)
            layers.append(ops.concatenate([boxes, logits], axis=-1))
            if self.refine_boxes:
                references = ops.stop_gradient(boxes)
        predictions = ops.stack(layers, axis=1)
        return (predictions, proposals) if self.two_stage else predictions

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        if not self.two_stage:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        predictions, proposals = y_pred
        loss = super().compute_loss(x, y, predictions, sample_weight, training)
        return loss + self.loss(as_one_class(y), proposals, sample_weight)

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        predictions = self._predictions_spec(inputs, self.num_classes)
        proposals = keras.KerasTensor((predictions.shape[0], None, 4 + self.num_classes))
        return (predictions, proposals) if self.two_stage else predictions

    def _kept_classes(self, old: Tensor, fresh: Tensor, classes: Any, path: str) -> Any:
        # A proposal's first logit says whether anything is there, whatever the classes are.
        is_proposal = path.startswith("proposals/")
        classes = [0, *[None] * (len(classes) - 1)] if is_proposal else classes
        return super()._kept_classes(old, fresh, classes, path)


def _start_neutral(heads: Heads, size_logit: float = 0.0) -> None:
    """At first the boxes stay at their references, and every class is unlikely."""
    last = heads.box_layers[-1]
    last.kernel.assign(ops.zeros(last.kernel.shape))
    last.bias.assign([0.0, 0.0, size_logit, size_logit])
    heads.classes.bias.assign(ops.full(heads.classes.bias.shape, -math.log(1 / CLASS_PRIOR - 1)))


def _logit(shares: Tensor) -> Tensor:
    # The quotient of the two would overflow float16.
    return ops.log(ops.maximum(shares, 1e-5)) - ops.log(ops.maximum(1 - shares, 1e-5))


def _moved(references: Tensor, changes: Tensor) -> Tensor:
    """Points or boxes, and changes to their logits, (..., 4) -> boxes."""
    start = _logit(references)
    if references.shape[-1] == 2:
        start = ops.concatenate([start, ops.zeros_like(start)], axis=-1)
    return ops.sigmoid(start + changes)
