"""The rank at which dense layers are applied, which differs by target and changes no result.

TensorFlow fuses a bias and an activation into a matrix product at rank 2 only. LiteRT's GPU takes
the rows of a matrix for a batch, and then refuses or miscomputes int8 layers.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from keras import ops

from keras_transformers.layers.base import Tensor, holding

_FLATTENS = contextvars.ContextVar("flattens", default=True)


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
