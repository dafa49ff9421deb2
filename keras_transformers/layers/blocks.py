"""The encoder block and the decoder block: section 3.1 of "Attention Is All You Need"."""

from typing import Any

import keras

from keras_transformers.layers.attention import KeyValueCache, MultiHeadAttention
from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    all_of,
    check_built,
    check_choice,
    check_rate,
    given,
    keras_mask,
    register,
)
from keras_transformers.layers.feed_forward import FeedForward
from keras_transformers.layers.normalization import NORMS
from keras_transformers.layers.residual import Residual

type DecoderCache = tuple[KeyValueCache, KeyValueCache | None, Tensor | None]
"""A decoder block's self-attention cache, its projected memory and the memory's padding mask."""


class Block(Configured):
    """The options and sublayers that encoder and decoder blocks have in common.

    Args:
        num_heads: Attention heads.
        hidden_dim: Hidden width of the feed-forward network.
        activation: The feed-forward network's; see `FeedForward`.
        gated: Whether the feed-forward network is gated.
        norm_first: Pre-norm, as in ViT. The default is the Transformer's post-norm.
        norm_epsilon: Epsilon of the layer norms.
        dropout: Dropout on each sublayer's output.
        attention_dropout: Dropout on the attention weights.
        hidden_dropout: Dropout inside the feed-forward network.
        stochastic_depth: Probability that an example skips a sublayer in training.
        layer_scale: If set, sublayer outputs get a learned scale that starts at this value.
        attention: A layer to use for self-attention in place of `MultiHeadAttention`. It is built
            with `(query_shape, value_shape)` and called with `(query, value)`, plus those of
            `MultiHeadAttention`'s keywords that the call uses.
        norm_type: "layer" for `LayerNorm`, or "rms" for `RMSNorm`.
        use_bias: Whether the dense layers have biases.
        head_dim, attention_scale: `MultiHeadAttention`'s `head_dim` and `scale`.
    """

    # Whether `training.recompute` may run it again in the backward pass.
    is_recomputable = True

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        activation: Any = "relu",
        gated: bool = False,
        norm_first: bool = False,
        norm_epsilon: float = 1e-6,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        hidden_dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        layer_scale: float | None = None,
        attention: keras.layers.Layer | None = None,
        norm_type: str = "layer",
        use_bias: bool = True,
        head_dim: int | None = None,
        attention_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_rate("dropout", dropout)
        check_rate("stochastic_depth", stochastic_depth)
        check_choice("norm_type", norm_type, NORMS)
        self.num_heads = num_heads
        self.hidden_dim = hidden_dim
        self.activation = activation
        self.gated = gated
        self.norm_first = norm_first
        self.norm_epsilon = norm_epsilon
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.hidden_dropout = hidden_dropout
        self.stochastic_depth = stochastic_depth
        self.layer_scale = layer_scale
        self.attention: keras.layers.Layer = attention
        self.norm_type = norm_type
        self.use_bias = use_bias
        self.head_dim = head_dim
        self.attention_scale = attention_scale
        self._default_attentions: list[str] = []
        self.supports_masking = True
        # The sublayers cast for themselves, and an attention's coordinates must stay in float32.
        self.autocast = False

    def _build_self_attention(self, shape: Shape) -> None:
        self.attention = self._built_attention("attention", self.attention, shape, shape)
        self.attention_residual = self._residual("attention_residual", shape)

    def _build_feed_forward(self, shape: Shape) -> None:
        self.feed_forward = FeedForward(
            self.hidden_dim,
            self.activation,
            self.hidden_dropout,
            self.gated,
            self.use_bias,
            name="feed_forward",
            dtype=self.dtype_policy,
        )
        self.feed_forward.build(shape)
        self.feed_forward_residual = self._residual("feed_forward_residual", shape)

    def _built_attention(
        self, name: str, plugged: keras.layers.Layer | None, query_shape: Shape, value_shape: Shape
    ) -> keras.layers.Layer:
        if plugged is None:
            self._default_attentions.append(name)
            plugged = MultiHeadAttention(
                self.num_heads,
                self.head_dim,
                self.attention_dropout,
                self.use_bias,
                self.attention_scale,
                name=name,
                dtype=self.dtype_policy,
            )
        if not plugged.built:
            plugged.build(query_shape, value_shape)
        return plugged

    def get_config(self) -> dict[str, Any]:
        # A default attention follows the block's other arguments and is no argument itself.
        return {**super().get_config(), **dict.fromkeys(self._default_attentions)}

    def _residual(self, name: str, shape: Shape) -> Residual:
        residual = Residual(
            self.norm_first,
            self.norm_type,
            self.norm_epsilon,
            self.dropout,
            self.stochastic_depth,
            self.layer_scale,
            name=name,
            dtype=self.dtype_policy,
        )
        residual.build(shape)
        return residual

    def _apply_feed_forward(self, tokens: Tensor, training: bool | None) -> Tensor:
        branch = self.feed_forward(self.feed_forward_residual.enter(tokens), training=training)
        return self.feed_forward_residual(tokens, branch, training=training)


@register
class EncoderBlock(Block):
    """Self-attention, then a feed-forward network. `Block` lists the arguments.

    Example:
        >>> block = EncoderBlock(num_heads=4, hidden_dim=128, norm_first=True)
        >>> tuple(block(keras.random.normal((2, 5, 32))).shape)
        (2, 5, 32)
    """

    def build(self, inputs_shape: Shape) -> None:
        self._build_self_attention(inputs_shape)
        self._build_feed_forward(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        *,
        use_causal_mask: bool = False,
        positions: Tensor | None = None,
        attention_inputs: dict[str, Tensor] | None = None,
        rows: int | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """(batch, length, width) -> (batch, length, width).

        Args:
            inputs: (batch, length, width).
            attention_mask, use_causal_mask: As in `MultiHeadAttention`.
            positions: Added to queries and keys. Broadcasts to (batch, length, width).
            attention_inputs: Further keyword arguments for the attention layer.
            rows: Compute the first `rows` outputs only, such as a class token's. Takes no masks
                and no positions.
            mask, inputs_mask: The padding mask, (batch, length). Keras fills in the first name
                when `inputs` is the only tensor, and the second otherwise.
        """
        options = given(
            attention_mask=attention_mask,
            use_causal_mask=use_causal_mask,
            value_mask=all_of(mask, inputs_mask),
            query_positions=positions,
            key_positions=positions,
            **(attention_inputs or {}),
        )
        queries = values = self.attention_residual.enter(inputs)
        if rows is not None:
            if options.keys() - {"attention_bias"}:
                raise ValueError("`rows` cannot be combined with masks or positions.")
            inputs, queries = inputs[:, :rows], queries[:, :rows]
        attended = self.attention(queries, values, training=training, **options)
        tokens = self.attention_residual(inputs, attended, training=training)
        return self._apply_feed_forward(tokens, training)


@register
class DecoderBlock(Block):
    """Self-attention, attention to a memory, then a feed-forward network.

    Built without a memory, it has no cross-attention, as in a language model.

    Args:
        causal: Whether self-attention hides later tokens. DETR's does not.
        cross_attention: A layer to attend to the memory with, as `attention` is for `Block`.
        **kwargs: The arguments of `Block`.

    Example:
        >>> target, memory = keras.random.normal((2, 5, 32)), keras.random.normal((2, 9, 32))
        >>> tuple(DecoderBlock(num_heads=4, hidden_dim=128)(target, memory).shape)
        (2, 5, 32)
    """

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        *,
        causal: bool = True,
        cross_attention: keras.layers.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, hidden_dim, **kwargs)
        self.causal = causal
        self.cross_attention: keras.layers.Layer = cross_attention

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build_self_attention(inputs_shape)
        self.has_memory = memory_shape is not None
        if memory_shape is not None:
            self.cross_attention = self._built_attention(
                "cross_attention", self.cross_attention, inputs_shape, memory_shape
            )
            self.cross_attention_residual = self._residual("cross_attention_residual", inputs_shape)
        self._build_feed_forward(inputs_shape)

    def empty_cache(
        self,
        batch_size: Any,
        max_length: Any,
        memory: Tensor | None = None,
        memory_positions: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> DecoderCache:
        """A cache for `max_length` steps. It holds `memory`, projected once, and its mask."""
        check_built(self)
        self._check_memory(memory is not None)
        projected = None
        if memory is not None:
            memory_mask = all_of(memory_mask, keras_mask(memory))
            projected = self.cross_attention.project_keys_and_values(
                memory, key_positions=memory_positions
            )
        return self.attention.empty_cache(batch_size, max_length), projected, memory_mask

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        cross_attention_mask: Tensor | None = None,
        positions: Tensor | None = None,
        memory_positions: Tensor | None = None,
        attention_inputs: dict[str, Tensor] | None = None,
        cross_attention_inputs: dict[str, Tensor] | None = None,
        cache: DecoderCache | None = None,
        cache_index: Tensor | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor | tuple[Tensor, DecoderCache]:
        """(batch, length, width) -> (batch, length, width), and the updated cache if one is given.

        Args:
            inputs: (batch, length, width).
            memory: (batch, memory_length, memory_width). A cache holds it already projected.
            attention_mask, cross_attention_mask: As in `MultiHeadAttention`.
            positions: Added to all queries and to the self-attention's keys.
            memory_positions: Added to the memory's keys.
            attention_inputs, cross_attention_inputs: Further keywords for those layers.
            cache: From `empty_cache` or the last step.
            cache_index: The position of the first token of `inputs`.
            mask, inputs_mask: The padding mask of `inputs`, as in `EncoderBlock`.
            memory_mask: The memory's padding mask, (batch, memory_length).
        """
        if (cache is None) != (cache_index is None):
            raise ValueError("Pass `cache` and `cache_index` together.")
        own_cache, projected_memory, cached_mask = cache or (None, None, None)
        self._check_memory(memory is not None or projected_memory is not None)

        normed = self.attention_residual.enter(inputs)
        options = given(
            attention_mask=attention_mask,
            use_causal_mask=self.causal,
            value_mask=all_of(mask, inputs_mask),
            query_positions=positions,
            key_positions=positions,
            cache=own_cache,
            cache_index=cache_index,
            **(attention_inputs or {}),
        )
        attended = self.attention(normed, normed, training=training, **options)
        if cache is not None:
            attended, own_cache = attended
        tokens = self.attention_residual(inputs, attended, training=training)

        if self.has_memory:
            options = given(
                attention_mask=cross_attention_mask,
                value_mask=all_of(memory_mask, cached_mask),
                query_positions=positions,
                key_positions=memory_positions,
                cache=projected_memory,
                **(cross_attention_inputs or {}),
            )
            normed = self.cross_attention_residual.enter(tokens)
            attended = self.cross_attention(normed, memory, training=training, **options)
            tokens = self.cross_attention_residual(tokens, attended, training=training)

        outputs = self._apply_feed_forward(tokens, training)
        return (
            outputs if own_cache is None else (outputs, (own_cache, projected_memory, cached_mask))
        )

    def _check_memory(self, is_given: bool) -> None:
        if is_given != self.has_memory:
            built = "with" if self.has_memory else "without"
            raise ValueError(
                f"{self.name} was built {built} a memory and must be used {built} one."
            )
