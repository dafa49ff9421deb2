"""Multi-head attention: section 3.2.2 of "Attention Is All You Need"."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    all_of,
    built_dense,
    check_built,
    check_rate,
    register,
)
from keras_transformers.layers.cache import write
from keras_transformers.layers.dot_product import scaled_dot_product_attention
from keras_transformers.layers.rows import by_rows, swap_tokens_and_heads

type KeyValueCache = tuple[Tensor, Tensor]
"""Projected keys and values, each (batch, heads, length, head_dim)."""


@register
class MultiHeadAttention(Configured):
    """Self- or cross-attention, called as Keras's is. In every mask, True means attend.

    Args:
        num_heads: Number of heads.
        head_dim: Width of a head. Defaults to the query's width over `num_heads`.
        dropout: Dropout on the attention weights.
        use_bias: Whether the four projections have biases.
        scale: Multiplies the logits. Defaults to 1 / sqrt(head_dim).

    Example:
        >>> words, memory = keras.random.normal((2, 5, 32)), keras.random.normal((2, 9, 48))
        >>> tuple(MultiHeadAttention(num_heads=4)(words, memory).shape)
        (2, 5, 32)
    """

    def __init__(
        self,
        num_heads: int,
        head_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_rate("dropout", dropout)
        if num_heads < 1:
            raise ValueError(f"`num_heads` must be at least 1; got {num_heads}.")
        self.num_heads = num_heads
        self.head_dim = head_dim
        self.dropout = dropout
        self.use_bias = use_bias
        self.scale = scale
        self.supports_masking = True

    def build(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> None:
        value_shape = value_shape or query_shape
        key_shape = key_shape or value_shape
        width = query_shape[-1]
        if self.head_dim is None and width % self.num_heads:
            raise ValueError(
                f"A width of {width} does not divide into {self.num_heads} heads. "
                "Change one of them, or set `head_dim`."
            )
        self.head_width = self.head_dim or width // self.num_heads
        inner = self.num_heads * self.head_width
        dense = functools.partial(built_dense, use_bias=self.use_bias, dtype=self.dtype_policy)
        self.query_dense = dense("query", width, inner)
        self.key_dense = dense("key", key_shape[-1], inner)
        self.value_dense = dense("value", value_shape[-1], inner)
        self.output_dense = dense("output", inner, width)
        self.weight_dropout = keras.layers.Dropout(self.dropout, dtype=self.dtype_policy)

    def call(
        self,
        query: Tensor,
        value: Tensor | None = None,
        key: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        use_causal_mask: bool = False,
        query_positions: Tensor | None = None,
        key_positions: Tensor | None = None,
        attention_bias: Tensor | None = None,
        cache: KeyValueCache | None = None,
        cache_index: Tensor | None = None,
        return_attention_scores: bool = False,
        mask: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        """Attends from `query` to `key` and mixes `value`.

        Args:
            query: (batch, queries, width).
            value: (batch, keys, value_width). Defaults to `query`.
            key: (batch, keys, key_width). Defaults to `value`.
            attention_mask: (queries, keys), (batch, queries, keys) or (batch, heads, queries,
                keys). Any axis may be 1.
            use_causal_mask: Hide the keys that come after each query.
            query_positions: Added to `query`.
            key_positions: Added to `key`, and never to `value`.
            attention_bias: Added to the logits; shaped as `attention_mask`.
            cache: With `cache_index`, the result of `empty_cache` or of the last step. Without,
                the result of `project_keys_and_values`, which stands in for `key` and `value`.
            cache_index: The position of the first query: the new keys and values are written
                to the cache from there on. Masks then span the cache's whole length.
            return_attention_scores: Also return the weights, (batch, heads, queries, keys).
            mask, query_mask, value_mask, key_mask: Padding masks, (batch, length), which Keras
                fills in from its own masks. `mask` is the query's.

        Returns:
            (batch, queries, width); then the weights, if asked for; then the updated cache, if
            `cache_index` is given.
        """
        if cache is None and cache_index is not None:
            raise ValueError("`cache_index` needs a `cache`; make one with `empty_cache`.")
        reads_fixed_cache = cache is not None and cache_index is None
        if value is None and not reads_fixed_cache:
            value, value_mask = query, all_of(value_mask, query_mask, mask)
        if query_positions is not None:
            query = query + query_positions

        if cache is None:
            keys, values = self.project_keys_and_values(value, key, key_positions)
        elif reads_fixed_cache:
            keys, values = cache
        else:
            new_keys, new_values = self.project_keys_and_values(value, key, key_positions)
            keys = write(cache[0], new_keys, cache_index)
            values = write(cache[1], new_values, cache_index)

        dropout = functools.partial(self.weight_dropout, training=True)
        attended, scores = self.attend(
            self._split_heads(self.query_dense, query),
            keys,
            values,
            padding_mask=all_of(value_mask, key_mask),
            attention_mask=_with_four_axes(attention_mask),
            bias=_with_four_axes(attention_bias),
            causal=use_causal_mask,
            cache_index=cache_index,
            dropout=dropout if training and self.dropout else None,
            return_scores=return_attention_scores,
        )
        results = [self._merge_heads(attended)]
        if return_attention_scores:
            results.append(scores)
        if cache_index is not None:
            results.append((keys, values))
        return results[0] if len(results) == 1 else tuple(results)

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        padding_mask: Tensor | None,
        attention_mask: Tensor | None,
        bias: Tensor | None,
        causal: bool,
        cache_index: Tensor | None,
        dropout: Callable[[Tensor], Tensor] | None,
        return_scores: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Attention between heads, each (batch, heads, length, head_dim). Subclasses vary it."""
        masks = [attention_mask]
        if padding_mask is not None:
            masks.append(_key_padding(padding_mask, keys, cache_index))
        if causal:
            masks.append(key_offsets(queries, keys, cache_index) <= 0)
        elif cache_index is not None:
            written = ops.arange(ops.shape(keys)[2]) < cache_index + ops.shape(queries)[2]
            masks.append(ops.reshape(written, (1, 1, 1, -1)))
        result = scaled_dot_product_attention(
            queries,
            values,
            keys,
            all_of(*masks),
            bias=bias,
            scale=self.scale,
            dropout=dropout,
            return_attention_scores=return_scores,
        )
        return result if return_scores else (result, None)

    def project_keys_and_values(
        self, value: Tensor, key: Tensor | None = None, key_positions: Tensor | None = None
    ) -> KeyValueCache:
        """Projects a memory, (batch, keys, width), once for any number of later calls."""
        key = value if key is None else key
        if key_positions is not None:
            key = key + key_positions
        return self._split_heads(self.key_dense, key), self._split_heads(self.value_dense, value)

    def empty_cache(self, batch_size: Any, max_length: Any) -> KeyValueCache:
        """A cache with room for `max_length` positions."""
        check_built(self)
        shape = (batch_size, self.num_heads, max_length, self.head_width)
        return ops.zeros(shape, self.compute_dtype), ops.zeros(shape, self.compute_dtype)

    def _split_heads(self, dense: keras.layers.Dense, inputs: Tensor) -> Tensor:
        batch, length, _ = ops.shape(inputs)
        projected = by_rows(dense, inputs)
        heads = ops.reshape(projected, (batch, length, self.num_heads, self.head_width))
        return swap_tokens_and_heads(heads)

    def _merge_heads(self, heads: Tensor) -> Tensor:
        batch, _, length, _ = ops.shape(heads)
        joined = swap_tokens_and_heads(heads)
        joined = ops.reshape(joined, (batch, length, self.num_heads * self.head_width))
        return by_rows(self.output_dense, joined)


def key_offsets(queries: Tensor, keys: Tensor, cache_index: Tensor | None) -> Tensor:
    """Each key's position minus each query's, (1, 1, queries, keys)."""
    query_at = ops.arange(ops.shape(queries)[2], dtype="int32")
    if cache_index is not None:
        query_at = query_at + ops.cast(cache_index, "int32")
    key_at = ops.arange(ops.shape(keys)[2], dtype="int32")
    return ops.reshape(key_at, (1, 1, 1, -1)) - ops.reshape(query_at, (1, 1, -1, 1))


def _key_padding(mask: Tensor, keys: Tensor, cache_index: Tensor | None) -> Tensor:
    """(batch, keys) -> (batch, 1, 1, keys)."""
    spanned, needed = mask.shape[1], keys.shape[2]
    if cache_index is not None and None not in (spanned, needed) and spanned != needed:
        # Broadcasting one step's mask over the cache would attend to earlier padding.
        raise ValueError(
            f"The padding mask spans {spanned} positions and the cache {needed}. "
            "With a cache, pass a mask that spans all of it."
        )
    return ops.expand_dims(ops.expand_dims(mask, 1), 1)


def _with_four_axes(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or len(tensor.shape) == 4:
        return tensor
    if len(tensor.shape) == 2:
        tensor = ops.expand_dims(tensor, 0)
    return ops.expand_dims(tensor, 1)
