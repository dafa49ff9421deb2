"""Self-attention within a neighbourhood: the last row of the Transformer paper's table 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_transformers.layers.attention import MultiHeadAttention, key_offsets
from keras_transformers.layers.base import Tensor, all_of, register
from keras_transformers.layers.dot_product import scaled_dot_product_attention

# Below this many queries a chunk, the matrix products are too small to run efficiently.
SMALLEST_CHUNK = 16
# Up to this many chunks, cutting a sequence up costs more than attending over all of it.
FEWEST_CHUNKS = 8


@register
class RestrictedSelfAttention(MultiHeadAttention):
    """Self-attention to the tokens at most `radius` positions away, in O(radius * length).

    It has the weights and call arguments of `MultiHeadAttention`. An explicit mask or bias, the
    returned weights and a cache each span all keys, so a call with one of them costs what full
    attention does.

    Example:
        >>> tokens = keras.random.normal((2, 500, 32))
        >>> tuple(RestrictedSelfAttention(num_heads=4, radius=8)(tokens).shape)
        (2, 500, 32)
    """

    def __init__(self, num_heads: int, radius: int, **kwargs: Any) -> None:
        super().__init__(num_heads, **kwargs)
        if radius < 0:
            raise ValueError(f"`radius` must not be negative; got {radius}.")
        self.radius = radius

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        attention_mask: Tensor | None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None]:
        length, key_length, cache_index = queries.shape[2], keys.shape[2], options["cache_index"]
        if cache_index is None and None not in (length, key_length) and length != key_length:
            raise ValueError(
                f"Restricted attention is self-attention; got {length} queries "
                f"and {key_length} keys."
            )
        spans_all_keys = options["return_scores"] or any(
            argument is not None for argument in (attention_mask, options["bias"], cache_index)
        )
        is_short = isinstance(length, int) and length <= FEWEST_CHUNKS * self._chunk_length
        if spans_all_keys or is_short:
            near = ops.abs(key_offsets(queries, keys, cache_index)) <= self.radius
            return super().attend(
                queries, keys, values, attention_mask=all_of(attention_mask, near), **options
            )
        padding_mask, causal, dropout = (options[k] for k in ("padding_mask", "causal", "dropout"))
        return self._attend_in_chunks(queries, keys, values, padding_mask, causal, dropout), None

    @property
    def _chunk_length(self) -> int:
        return max(self.radius, SMALLEST_CHUNK)

    def _attend_in_chunks(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        padding_mask: Tensor | None,
        causal: bool,
        dropout: Callable[[Tensor], Tensor] | None,
    ) -> Tensor:
        """Each chunk of queries attends to its own chunk of keys and the chunks beside it."""
        batch, heads, length, head_dim = ops.shape(queries)
        size = self._chunk_length
        count = (length + size - 1) // size
        chunks_seen = 2 if causal else 3

        def chunked(tensor: Tensor, margin: int = 0) -> Tensor:
            """(batch, heads, length, width) -> (batch * heads, count + 2 * margin, size, width)."""
            before, after = margin * size, (count + margin) * size - length
            padded = ops.pad(tensor, ((0, 0), (0, 0), (before, after), (0, 0)))
            return ops.reshape(padded, (batch * heads, count + 2 * margin, size, tensor.shape[-1]))

        def neighbourhoods(tensor: Tensor) -> Tensor:
            chunks = chunked(tensor, margin=1)
            shifted = [chunks[:, shift : shift + count] for shift in range(chunks_seen)]
            return ops.concatenate(shifted, axis=2)

        if padding_mask is None:
            padding_mask = ops.ones((batch, length), "bool")
        is_token = ops.reshape(ops.cast(padding_mask, queries.dtype), (batch, 1, length, 1))
        is_token = ops.swapaxes(neighbourhoods(ops.tile(is_token, (1, heads, 1, 1))), -1, -2)
        offsets = np.arange(-size, (chunks_seen - 1) * size) - np.arange(size)[:, None]
        near = (offsets >= -self.radius) & (offsets <= (0 if causal else self.radius))

        attended = scaled_dot_product_attention(
            chunked(queries),
            neighbourhoods(values),
            neighbourhoods(keys),
            is_token * ops.cast(near[None, None], queries.dtype),
            scale=self.scale,
            dropout=dropout,
        )
        attended = ops.reshape(attended, (batch, heads, count * size, head_dim))
        return ops.slice(attended, (0, 0, 0, 0), (batch, heads, length, head_dim))
