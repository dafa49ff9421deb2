"""Writing to a key-value cache. The portable way is the slowest, so a target may swap it."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator

import keras
from keras import ops

from keras_transformers.layers.base import Tensor

type Writer = Callable[[Tensor, Tensor, Tensor], Tensor]


def select(cached: Tensor, new: Tensor, index: Tensor) -> Tensor:
    """Runs anywhere, and passes over the whole cache."""
    steps = ops.shape(new)[2]
    step = ops.arange(ops.shape(cached)[2], dtype="int32") - ops.cast(index, "int32")
    is_new = ops.reshape(ops.logical_and(step >= 0, step < steps), (1, 1, -1, 1))
    if new.shape[2] != 1:
        new = ops.take(new, ops.clip(step, 0, steps - 1), axis=2)
    # A graph cannot raise, and a write that was dropped would go unnoticed; NaN does not.
    overflows = ops.reshape(ops.cast(index, "int32"), (1, 1, 1, 1)) + steps > ops.shape(cached)[2]
    spoilt = math.nan if keras.backend.is_float_dtype(new.dtype) else -1
    new = ops.where(overflows, ops.cast(spoilt, new.dtype), new)
    return ops.where(ops.logical_or(is_new, overflows), new, cached)


def update_slice(cached: Tensor, new: Tensor, index: Tensor) -> Tensor:
    """One builtin op in LiteRT. TensorFlow needs XLA for it, which the stock server has off."""
    return ops.slice_update(cached, ops.stack([0, 0, index, 0]), new)


def scatter(cached: Tensor, new: Tensor, index: Tensor) -> Tensor:
    """TensorFlow does this in place."""
    batch, heads, steps, _ = ops.shape(new)
    places = ops.meshgrid(
        ops.arange(batch), ops.arange(heads), ops.arange(steps) + index, indexing="ij"
    )
    return ops.scatter_update(cached, ops.stack(places, axis=-1), new)


_WRITER: contextvars.ContextVar[Writer] = contextvars.ContextVar("writer", default=select)


def write(cached: Tensor, new: Tensor, index: Tensor) -> Tensor:
    """Replaces positions from `index` on in (batch, heads, length, head_dim)."""
    steps, room = new.shape[2], cached.shape[2]
    if all(isinstance(number, int) for number in (index, steps, room)) and index + steps > room:
        raise ValueError(f"Position {index + steps - 1} is past the cache's length, {room}.")
    return _WRITER.get()(cached, new, index)


@contextlib.contextmanager
def written_by(writer: Writer) -> Iterator[None]:
    """While it lasts, caches are written by `writer`. The caller keeps within their length."""
    with _WRITER.set(writer):
        yield
