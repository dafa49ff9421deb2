"""The position-wise feed-forward network: equation 2 of "Attention Is All You Need"."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    built_dense,
    check_rate,
    register,
)
from keras_transformers.layers.rows import by_rows


def exact_gelu(inputs: Tensor) -> Tensor:
    # TensorFlow's own goes through erfc, which takes twice as long to train in bfloat16.
    return 0.5 * inputs * (1 + ops.erf(inputs * 0.5**0.5))


GELUS: dict[Any, Callable[[Tensor], Tensor]] = {
    "gelu": exact_gelu,
    "gelu_tanh": functools.partial(keras.activations.gelu, approximate=True),
}


@register
class FeedForward(Configured):
    """Two dense layers applied to each position of (..., width).

    Args:
        hidden_dim: Width between the two layers.
        activation: A Keras activation, or "gelu_tanh" for GELU's tanh form. "gelu" is exact.
        dropout: Dropout on the hidden units.
        gated: Multiply the activated units by a second projection (SwiGLU with "silu").
        use_bias: Whether the dense layers have biases.

    Example:
        >>> tuple(FeedForward(hidden_dim=128)(keras.random.normal((2, 5, 32))).shape)
        (2, 5, 32)
    """

    def __init__(
        self,
        hidden_dim: int,
        activation: Any = "relu",
        dropout: float = 0.0,
        gated: bool = False,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_rate("dropout", dropout)
        self.hidden_dim = hidden_dim
        self.activation = activation
        self.dropout = dropout
        self.gated = gated
        self.use_bias = use_bias
        self.supports_masking = True
        self.activate = GELUS.get(activation) or keras.activations.get(activation)

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        dense = functools.partial(built_dense, use_bias=self.use_bias, dtype=self.dtype_policy)
        self.hidden_dense = dense("hidden", width, self.hidden_dim)
        self.linear_dense = dense("linear", width, self.hidden_dim) if self.gated else None
        self.hidden_dropout = keras.layers.Dropout(self.dropout, dtype=self.dtype_policy)
        self.output_dense = dense("output", self.hidden_dim, width)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        def network(rows: Tensor) -> Tensor:
            hidden = self.activate(self.hidden_dense(rows))
            if self.linear_dense is not None:
                hidden = hidden * self.linear_dense(rows)
            return self.output_dense(self.hidden_dropout(hidden, training=training))

        return by_rows(network, inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
