"""How rows are laid out for dense layers and heads, which differs by target and changes no result.

TensorFlow fuses a bias and an activation into a matrix product at rank 2 only. LiteRT's GPU takes
the rows of a matrix for a batch, and then refuses or miscomputes int8 layers.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from keras import ops

from keras_transformers.layers.base import Tensor, holding

_FLATTENS = contextvars.ContextVar("flattens", default=True)
_GATHERS = contextvars.ContextVar("gathers", default=False)


def by_rows(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Applies a function of the last axis: (..., width) -> (..., new_width)."""
    if not _FLATTENS.get():
        return function(inputs)
    rows = function(ops.reshape(inputs, (-1, inputs.shape[-1])))
    return ops.reshape(rows, (*ops.shape(inputs)[:-1], rows.shape[-1]))


@contextlib.contextmanager
def rank_kept() -> Iterator[None]:
    """While it lasts, `by_rows` does not flatten."""
    with holding(_FLATTENS, False):
        yield


def swap_tokens_and_heads(tensor: Tensor) -> Tensor:
    """Swaps axes 1 and 2 of four."""
    batch, first, second, width = ops.shape(tensor)
    if not (_GATHERS.get() and isinstance(first, int) and isinstance(second, int)):
        return ops.transpose(tensor, (0, 2, 1, 3))
    order = [row * second + column for column in range(second) for row in range(first)]
    rows = ops.take(ops.reshape(tensor, (batch, first * second, width)), order, axis=1)
    return ops.reshape(rows, (batch, second, first, width))


def heads_gathered() -> contextlib.AbstractContextManager[None]:
    """For the few tokens of a search's step: oneDNN's threads take longer to start than that."""
    return holding(_GATHERS, True)
