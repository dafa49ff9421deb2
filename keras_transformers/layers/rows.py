"""How rows are laid out for dense layers and heads, which differs by target and changes no result.

TensorFlow fuses a bias and an activation into a matrix product at rank 2 only. LiteRT's GPU takes
the rows of a matrix for a batch, and then refuses or miscomputes int8 layers.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from keras import ops

from keras_transformers.layers.base import Tensor

_FLATTENS = contextvars.ContextVar("flattens", default=True)
_ARE_FEW = contextvars.ContextVar("are_few", default=False)


def by_rows(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Applies a function of the last axis: (..., width) -> (..., new_width)."""
    if not _FLATTENS.get():
        return function(inputs)
    rows = function(ops.reshape(inputs, (-1, inputs.shape[-1])))
    return ops.reshape(rows, (*ops.shape(inputs)[:-1], rows.shape[-1]))


@contextlib.contextmanager
def rank_kept() -> Iterator[None]:
    """While it lasts, `by_rows` does not flatten."""
    with _FLATTENS.set(False):
        yield


def swap_tokens_and_heads(tensor: Tensor) -> Tensor:
    """Swaps axes 1 and 2 of four."""
    batch, first, second, width = ops.shape(tensor)
    if not (_ARE_FEW.get() and isinstance(first, int) and isinstance(second, int)):
        return ops.transpose(tensor, (0, 2, 1, 3))
    # oneDNN's threads take longer to start than a gather takes.
    order = [row * second + column for column in range(second) for row in range(first)]
    rows = ops.take(ops.reshape(tensor, (batch, first * second, width)), order, axis=1)
    return ops.reshape(rows, (batch, second, first, width))


def times_transposed(rows: Tensor, matrix: Tensor) -> Tensor:
    """(..., width) and (outputs, width) -> (..., outputs)."""
    if _ARE_FEW.get() and len(rows.shape) == 2:
        # Without oneDNN, TensorFlow is several times slower to read a large operand transposed.
        return ops.transpose(ops.matmul(matrix, ops.transpose(rows)))
    return ops.matmul(rows, ops.transpose(matrix))


@contextlib.contextmanager
def few_rows() -> Iterator[None]:
    """While it lasts, the layouts suit the few tokens of a search's step on TensorFlow."""
    with _ARE_FEW.set(True):
        yield
