"""The Transformer of "Attention Is All You Need"."""

from typing import Any, Self

import keras
from keras import ops

from keras_transformers.layers import (
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    PositionalEncoding,
    RestrictedSelfAttention,
    TokenEmbedding,
)
from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    all_of,
    built_dense,
    check_choice,
    copy_weights,
    register,
    weights_by_path,
)
from keras_transformers.layers.relative_positions import RelativePositionBias
from keras_transformers.layers.rows import by_rows
from keras_transformers.models.presets import HasPresets
from keras_transformers.models.stepping import Prefixes, State

POSITIONS = ("sinusoidal", "learned", "relative")
BLOCK_OPTIONS = (
    *("num_heads", "hidden_dim", "head_dim", "attention_scale", "use_bias", "activation", "gated"),
    *("norm_first", "norm_type", "norm_epsilon", "dropout", "attention_dropout", "hidden_dropout"),
)


@register
class Transformer(HasPresets, Configured, keras.Model):
    """(source ids, target ids), each (batch, length) -> logits (batch, length, vocabulary_size).

    The target ids begin with a start token, and logit t predicts the token after target id t.
    The defaults are the paper's; the other values make Marian and T5 from the same blocks.

    Args:
        vocabulary_size: Tokens of both languages together.
        depth: Blocks in the encoder, and in the decoder unless `decoder_depth` is given.
        width: Width of a token.
        num_heads: Attention heads.
        hidden_dim: Hidden width of the feed-forward networks.
        dropout: On each sublayer's output, and on the sum of embeddings and positions.
        positions: "sinusoidal", "learned", or "relative" for T5's bias on the attention.
        max_length: The most tokens that the model is meant for, and the number of learned
            positions.
        attention_radius: Restrict self-attention to the tokens at most this far away.
        pad_id: The id of padding, which is never attended to in the source.
        tie_output: Whether the embeddings are also the output layer.
        output_bias: Whether the logits have a bias.
        embedding_scale: Multiplies the embeddings. Defaults to sqrt(width).
        logit_scale: Multiplies the logits.
        interleave_positions: Alternate sines and cosines. Otherwise all sines come first.
        relative_buckets, relative_max_distance: The size of the "relative" positions.
        norm_first, norm_type, norm_epsilon, activation, gated, use_bias, head_dim,
        attention_scale, attention_dropout, hidden_dropout: As in `EncoderBlock`.

    Example:
        >>> model = Transformer.from_preset("transformer_tiny", vocabulary_size=100)
        >>> source, target = keras.ops.array([[7, 8, 9, 1]]), keras.ops.array([[0, 5]])
        >>> tuple(model((source, target)).shape)
        (1, 2, 100)
    """

    def __init__(
        self,
        vocabulary_size: int,
        depth: int,
        width: int,
        num_heads: int,
        hidden_dim: int,
        *,
        decoder_depth: int | None = None,
        dropout: float = 0.1,
        positions: str = "sinusoidal",
        max_length: int = 256,
        attention_radius: int | None = None,
        pad_id: int = 0,
        tie_output: bool = True,
        output_bias: bool = False,
        embedding_scale: float | None = None,
        logit_scale: float = 1.0,
        interleave_positions: bool = True,
        relative_buckets: int = 32,
        relative_max_distance: int = 128,
        norm_first: bool = False,
        norm_type: str = "layer",
        norm_epsilon: float = 1e-6,
        activation: str = "relu",
        gated: bool = False,
        use_bias: bool = True,
        head_dim: int | None = None,
        attention_scale: float | None = None,
        attention_dropout: float = 0.0,
        hidden_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"name": "transformer", **kwargs})
        check_choice("positions", positions, POSITIONS)
        self.vocabulary_size = vocabulary_size
        self.depth = depth
        self.width = width
        self.num_heads = num_heads
        self.hidden_dim = hidden_dim
        self.decoder_depth = decoder_depth
        self.dropout = dropout
        self.positions = positions
        self.max_length = max_length
        self.attention_radius = attention_radius
        self.pad_id = pad_id
        self.tie_output = tie_output
        self.output_bias = output_bias
        self.embedding_scale = embedding_scale
        self.logit_scale = logit_scale
        self.interleave_positions = interleave_positions
        self.relative_buckets = relative_buckets
        self.relative_max_distance = relative_max_distance
        self.norm_first = norm_first
        self.norm_type = norm_type
        self.norm_epsilon = norm_epsilon
        self.activation = activation
        self.gated = gated
        self.use_bias = use_bias
        self.head_dim = head_dim
        self.attention_scale = attention_scale
        self.attention_dropout = attention_dropout
        self.hidden_dropout = hidden_dropout
        # The arguments fix every weight's shape, so the model is ready before its first call.
        self.build(((None, None), (None, None)))

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        policy, tokens_shape = {"dtype": self.dtype_policy}, (None, None, self.width)
        self.embedding = TokenEmbedding(
            self.vocabulary_size, self.width, self.embedding_scale, name="embedding", **policy
        )
        self.embedding.build()
        self.source_positions = self._positions("source_positions", bidirectional=True)
        self.target_positions = self._positions("target_positions", bidirectional=False)
        self.token_dropout = keras.layers.Dropout(self.dropout, name="dropout", **policy)

        options = {name: getattr(self, name) for name in BLOCK_OPTIONS}
        restricted = None
        if self.attention_radius is not None:
            restricted = RestrictedSelfAttention(
                self.num_heads,
                self.attention_radius,
                head_dim=self.head_dim,
                dropout=self.attention_dropout,
                use_bias=self.use_bias,
                scale=self.attention_scale,
                name="attention",
                **policy,
            )
        encoder_block = EncoderBlock(**options, attention=restricted)
        self.encoder = Encoder(encoder_block, self.depth, name="encoder", **policy)
        self.encoder.build(tokens_shape)
        decoder_depth = self.decoder_depth or self.depth
        self.decoder = Decoder(DecoderBlock(**options), decoder_depth, name="decoder", **policy)
        self.decoder.build(tokens_shape, tokens_shape)

        self.head = None
        if not self.tie_output:
            self.head = built_dense(
                "head", self.width, self.vocabulary_size, use_bias=False, **policy
            )
        if self.output_bias:
            self.logit_bias = self.add_weight((self.vocabulary_size,), "zeros", name="logit_bias")

    def _positions(self, name: str, bidirectional: bool) -> keras.layers.Layer:
        shared: dict[str, Any] = {"name": name, "dtype": self.dtype_policy}
        layer: keras.layers.Layer
        if self.positions == "relative":
            sizes = (self.num_heads, self.relative_buckets, self.relative_max_distance)
            layer = RelativePositionBias(*sizes, bidirectional, **shared)
        else:
            interleave = self.interleave_positions
            layer = PositionalEncoding(
                self.positions, self.max_length, interleave=interleave, add=False, **shared
            )
        layer.build((None, None, self.width))
        return layer

    def call(self, inputs: tuple[Tensor, Tensor], training: bool | None = None) -> Tensor:
        source_ids, target_ids = inputs
        memory = self.encode(source_ids, training)
        offsets = _offsets(target_ids)
        tokens, bias = self._embed(target_ids, self.target_positions, offsets, training)
        tokens = self.decoder(
            tokens,
            memory,
            self._within_radius(offsets),
            attention_inputs=bias,
            memory_mask=ops.not_equal(source_ids, self.pad_id),
            training=training,
        )
        return self._logits(tokens)

    def encode(self, source_ids: Tensor, training: bool | None = None) -> Tensor:
        """(batch, length) -> the encoder's output, (batch, length, width)."""
        offsets = _offsets(source_ids)
        tokens, bias = self._embed(source_ids, self.source_positions, offsets, training)
        is_token = ops.not_equal(source_ids, self.pad_id)
        return self.encoder(tokens, attention_inputs=bias, mask=is_token, training=training)

    def _embed(
        self,
        ids: Tensor,
        positions: keras.layers.Layer,
        offsets: Tensor,
        training: bool | None = None,
        step: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor] | None]:
        """A stack's input, and what its self-attention needs. With `step`, all ids are there."""
        tokens, bias = self.embedding(ids), None
        if self.positions == "relative":
            bias = {"attention_bias": positions(offsets)}
        elif step is None:
            tokens = tokens + positions(tokens)
        else:
            tokens = tokens + positions(tokens[:, :1], start_index=step)
        return self.token_dropout(tokens, training=training), bias

    def _within_radius(self, offsets: Tensor) -> Tensor | None:
        # A mask, since the decoder's cache holds several beams and is not in order of position.
        return None if self.attention_radius is None else offsets >= -self.attention_radius

    def _logits(self, tokens: Tensor) -> Tensor:
        if self.logit_scale != 1:
            tokens = tokens * self.logit_scale
        if self.head is None:
            logits = self.embedding(tokens, reverse=True)
        else:
            logits = by_rows(self.head, tokens)
        return logits + ops.cast(self.logit_bias, logits.dtype) if self.output_bias else logits

    # Decoding step by step: the `Stepper` protocol.

    def start_decoding(self, source_ids: Tensor) -> State:
        memory = self.encode(source_ids)
        state: State = {}
        for index, block in enumerate(self.decoder.blocks):
            keys, values = block.cross_attention.project_keys_and_values(memory)
            state |= {f"source_keys_{index}": keys, f"source_values_{index}": values}
        return state

    def empty_cache(self, batch_size: Any, slots: Any) -> State:
        state: State = {}
        for index, block in enumerate(self.decoder.blocks):
            keys, values = block.attention.empty_cache(batch_size, slots)
            state |= {f"cache_keys_{index}": keys, f"cache_values_{index}": values}
        return state

    def decode_step(self, prefixes: Prefixes, state: State) -> tuple[Tensor, State]:
        def pair(side: str, index: int) -> tuple[Tensor, Tensor]:
            return state[f"{side}_keys_{index}"], state[f"{side}_values_{index}"]

        is_token = ops.not_equal(state["source_ids"], self.pad_id)
        blocks = range(len(self.decoder.blocks))
        offsets = prefixes.slot_offsets()
        tokens, bias = self._embed(
            prefixes.last_ids, self.target_positions, offsets, step=prefixes.step
        )
        tokens, caches = self.decoder(
            tokens,
            attention_mask=all_of(prefixes.visible_slots(), self._within_radius(offsets)),
            attention_inputs=bias,
            cache=[(pair("cache", i), pair("source", i), is_token) for i in blocks],
            cache_index=prefixes.first_slot,
        )
        written: State = {}
        for index, ((keys, values), _, _) in enumerate(caches):
            written |= {f"cache_keys_{index}": keys, f"cache_values_{index}": values}
        return self._logits(tokens), written

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Tensor:
        return keras.KerasTensor((*inputs[1].shape, self.vocabulary_size), self.compute_dtype)

    def adapted(self, **overrides: Any) -> Self:
        """A copy with these weights. `overrides`, such as `dropout`, leave their shapes alone."""
        copy = type(self).from_config({**self.get_config(), **overrides})
        copy_weights(weights_by_path(self), weights_by_path(copy))
        return copy


def _offsets(ids: Tensor) -> Tensor:
    """(batch, length) -> each key's position minus each query's, (length, length)."""
    positions = ops.arange(ops.shape(ids)[1], dtype="int32")
    return ops.expand_dims(positions, 0) - ops.expand_dims(positions, 1)
