"""The connection around each sublayer: normalisation, dropout, stochastic depth and the sum."""

from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, check_rate, register
from keras_transformers.layers.normalization import NORMS


@register
class StochasticDepth(Configured):
    """In training, zeroes whole examples of (batch, ...) with probability `rate`.

    The examples that stay are scaled up, so the expected value is the input.

    Example:
        >>> branch = keras.random.normal((8, 5, 32))
        >>> tuple(StochasticDepth(0.1)(branch, training=True).shape)
        (8, 5, 32)
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_rate("rate", rate)
        self.rate = rate
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed) if rate else None
        self.supports_masking = True

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not (training and self.rate):
            return inputs
        per_example = (ops.shape(inputs)[0],) + (1,) * (len(inputs.shape) - 1)
        draws = keras.random.uniform(per_example, dtype="float32", seed=self.seed_generator)
        return inputs * ops.cast(ops.where(draws < self.rate, 0, 1 / (1 - self.rate)), inputs.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class Residual(keras.layers.Layer):
    """Wraps a sublayer `f` as `residual(x, f(residual.enter(x)))`.

    That is LayerNorm(x + f(x)) in a post-norm block and x + f(LayerNorm(x)) in a pre-norm one.
    """

    def __init__(
        self,
        norm_first: bool,
        norm_type: str,
        norm_epsilon: float,
        dropout: float,
        stochastic_depth: float,
        layer_scale: float | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.norm_first = norm_first
        self.initial_scale = layer_scale
        self.norm = NORMS[norm_type](norm_epsilon, name="norm", dtype=self.dtype_policy)
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)
        self.stochastic_depth = StochasticDepth(stochastic_depth, dtype=self.dtype_policy)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.norm.build(input_shape)
        if self.initial_scale is not None:
            initializer = keras.initializers.Constant(self.initial_scale)
            self.layer_scale = self.add_weight(input_shape[-1:], initializer, name="layer_scale")

    def enter(self, inputs: Tensor) -> Tensor:
        return self.norm(inputs) if self.norm_first else inputs

    def call(self, inputs: Tensor, branch: Tensor, training: bool | None = None) -> Tensor:
        if self.initial_scale is not None:
            branch = ops.multiply(branch, self.layer_scale)
        if training:
            branch = self.stochastic_depth(self.dropout(branch, training=True), training=True)
        return inputs + branch if self.norm_first else self.norm(inputs + branch)
