"""Scaled dot-product attention: equation 1 of "Attention Is All You Need"."""

from collections.abc import Callable

import keras
from keras import ops

from keras_transformers.layers.base import Tensor

# Low enough that exp() gives exactly zero, and still finite in float16, which phones compute in.
MASKED_LOGIT = -3e4


def scaled_dot_product_attention(
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    attention_mask: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    scale: float | None = None,
    dropout: Callable[[Tensor], Tensor] | None = None,
    return_attention_scores: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes softmax(scale * query key^T + bias) value.

    A query that may attend to nothing gets zeros, as its output and as its weights.

    Args:
        query: (batch, heads, queries, head_dim).
        value: (batch, heads, keys, value_dim).
        key: (batch, heads, keys, head_dim). Defaults to `value`.
        attention_mask: Broadcasts to (batch, heads, queries, keys). True means attend.
        bias: Added to the logits. Broadcasts to (batch, heads, queries, keys).
        scale: Defaults to 1 / sqrt(head_dim).
        dropout: Applied to the weights.
        return_attention_scores: Also return the weights, before dropout.

    Returns:
        (batch, heads, queries, value_dim), and on request (batch, heads, queries, keys).

    Example:
        >>> tokens = keras.random.normal((2, 4, 10, 16))
        >>> tuple(scaled_dot_product_attention(tokens, tokens).shape)
        (2, 4, 10, 16)
    """
    query, value = ops.convert_to_tensor(query), ops.convert_to_tensor(value)
    key = value if key is None else ops.convert_to_tensor(key)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    bias = None if bias is None else ops.cast(bias, query.dtype)

    attends = None
    if attention_mask is not None:
        allowed = ops.cast(attention_mask, query.dtype)
        attends = ops.max(allowed, axis=-1, keepdims=True)
        # Rows with nothing allowed stay unmasked, hence finite, and are zeroed afterwards.
        penalty = (attends - allowed) * MASKED_LOGIT
        bias = penalty if bias is None else bias + penalty

    needs_weights = return_attention_scores or dropout is not None
    if not needs_weights and _has_fused_kernel(query, value):
        outputs = _fused_attention(query, key, value, bias, scale)
    else:
        logits = ops.matmul(query * scale, ops.swapaxes(key, -1, -2))
        weights = _softmax(logits if bias is None else logits + bias)
        outputs = ops.matmul(weights if dropout is None else dropout(weights), value)

    if attends is not None:
        outputs = outputs * attends
    if return_attention_scores:
        return outputs, (weights if attends is None else weights * attends)
    return outputs


def _softmax(logits: Tensor) -> Tensor:
    # Rounding each of its steps to float16 costs accuracy. oneDNN's bfloat16 kernel avoids that.
    if keras.backend.standardize_dtype(logits.dtype) == "float16":
        return ops.cast(_softmax(ops.cast(logits, "float32")), "float16")
    return keras.activations.softmax(logits)


def _has_fused_kernel(query: Tensor, value: Tensor) -> bool:
    # On TensorFlow, `ops.dot_product_attention` is a chain of plain ops with extra copies.
    if keras.backend.backend() == "tensorflow":
        return False
    # JAX's CPU kernel has no float16 product.
    is_float16 = keras.backend.standardize_dtype(query.dtype) == "float16"
    return query.shape[-1] == value.shape[-1] and not is_float16


def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float
) -> Tensor:
    if bias is not None:
        bias = ops.broadcast_to(bias, (*ops.shape(query)[:3], ops.shape(key)[2]))
    query, key, value = (ops.swapaxes(heads, 1, 2) for heads in (query, key, value))
    outputs = ops.dot_product_attention(
        query,
        key,
        value,
        bias=bias,
        scale=scale,
        # Keras's flash kernel for TPUs takes no bias, and so would drop the mask.
        flash_attention=None if bias is None else False,
    )
    return ops.swapaxes(outputs, 1, 2)
