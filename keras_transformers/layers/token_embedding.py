"""The embedding that is also the output layer: section 3.4 of "Attention Is All You Need"."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, register
from keras_transformers.layers.rows import by_rows, times_transposed

_STORED_AS: contextvars.ContextVar[str | None] = contextvars.ContextVar("stored_as", default=None)
SCALE_LEVELS = 2**14
# The converter would round a larger matrix that mixes them, and its inputs.
CHANNELS_MIXED = 16


@contextlib.contextmanager
def tables_stored_once(precision: str) -> Iterator[None]:
    """While it lasts, a `TokenEmbedding` takes a form that LiteRT's converter stores once.

    In int8 the converter would also give a table that is looked up one scale for all its rows,
    which is too coarse. So the rows are rounded beforehand, each to a scale of its own.

    A few channels of the decoder's output can be a hundred times the rest, which int8 then loses.
    So the table is stored with columns of one size that are mixed with their neighbours, and the
    output is changed to match.
    """
    with _STORED_AS.set(precision):
        yield


@register
class TokenEmbedding(Configured):
    """Token ids (batch, length) -> (batch, length, width), and back to logits by the same table.

    Args:
        vocabulary_size: Number of tokens.
        width: Width of an embedding.
        scale: Multiplies what is looked up, and not the logits. Defaults to sqrt(width).

    Example:
        >>> embedding = TokenEmbedding(vocabulary_size=100, width=32)
        >>> tokens = embedding(keras.ops.array([[5, 17, 1]]))
        >>> tuple(tokens.shape), tuple(embedding(tokens, reverse=True).shape)
        ((1, 3, 32), (1, 3, 100))
    """

    def __init__(
        self, vocabulary_size: int, width: int, scale: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.width = width
        self.scale = scale

    def build(self, input_shape: Shape | None = None) -> None:
        initializer = keras.initializers.RandomNormal(stddev=self.width**-0.5)
        shape = (self.vocabulary_size, self.width)
        self.table = self.add_weight(shape, initializer, autocast=False, name="table")

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if reverse:
            return self._logits(inputs)
        # LiteRT's GPU gathers with one axis of indices only.
        rows = self._look_up(ops.reshape(ops.cast(inputs, "int32"), (-1,)))
        rows = rows * (self.width**0.5 if self.scale is None else self.scale)
        return ops.cast(ops.reshape(rows, (*ops.shape(inputs), self.width)), self.compute_dtype)

    def _logits(self, tokens: Tensor) -> Tensor:
        table = self.table
        if _STORED_AS.get() == "int8":
            table, tokens = ops.multiply(*self._rounded()), _mixed(tokens * self._column_sizes())
        table = ops.cast(table, self.compute_dtype)
        if _STORED_AS.get():
            # This changes no value, and keeps the norm before it from being folded into a copy.
            tokens = ops.maximum(tokens, -1e30)
        return by_rows(lambda rows: times_transposed(rows, table), tokens)

    def _look_up(self, ids: Tensor) -> Tensor:
        if _STORED_AS.get() != "int8":
            return ops.take(self.table, ids, axis=0)
        integers, steps = self._rounded()
        # As whole numbers, the scales are not rounded to 8 bits in their turn.
        largest = ops.max(steps)
        levels = ops.take(ops.cast(ops.round(steps / largest * SCALE_LEVELS), "int32"), ids, axis=0)
        # In two factors, since their product is too small for a GPU's float16.
        shares = ops.cast(levels, "float32") * (1 / SCALE_LEVELS)
        return _mixed(ops.take(integers, ids, axis=0) * shares * largest) * self._column_sizes()

    def _column_sizes(self) -> Tensor:
        """(width,), around 1."""
        sizes = ops.sqrt(ops.mean(ops.square(self.table), axis=0)) + 1e-12
        return ops.maximum(sizes / ops.mean(sizes), 1e-2)

    def _rounded(self) -> tuple[Tensor, Tensor]:
        """Whole numbers up to 127, (vocabulary, width), and each row's step, (vocabulary, 1)."""
        table = _mixed(ops.divide(self.table, self._column_sizes()))
        steps = ops.maximum(ops.max(ops.abs(table), axis=1, keepdims=True), 1e-12) / 127
        return ops.round(table / steps), steps

    def compute_output_spec(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        shape = (
            (*inputs.shape[:-1], self.vocabulary_size) if reverse else (*inputs.shape, self.width)
        )
        return keras.KerasTensor(shape, self.compute_dtype)


def _mixed(rows: Tensor) -> Tensor:
    """(..., width), each group of channels times a Hadamard matrix, which is its own inverse."""
    size = math.gcd(rows.shape[-1], CHANNELS_MIXED)
    signs = (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    matrix = ops.convert_to_tensor(signs / math.sqrt(size), rows.dtype)
    return ops.reshape(ops.matmul(ops.reshape(rows, (-1, size)), matrix), ops.shape(rows))
