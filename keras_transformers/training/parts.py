"""Parts of a batch, for replicas and for accumulation, which behave as the whole batch would."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_transformers.data.plans import with_row_count
from keras_transformers.layers.base import all_layers, overridden

# Each replica is traced in a thread of its own, and so has its own value.
_BLANKS: contextvars.ContextVar[Any] = contextvars.ContextVar("blanks", default=0)


def part_of(batch: Any, index: Any, parts: int) -> Any:
    """One of `parts` runs of rows, the longer ones first. The last may be empty."""
    if parts == 1:
        return batch
    first, index = tf.nest.flatten(batch)[0], tf.cast(index, tf.int32)
    size, spare = tf.shape(first)[0] // parts, tf.shape(first)[0] % parts
    start, end = (at * size + tf.minimum(at, spare) for at in (index, index + 1))
    part = tf.nest.map_structure(lambda x: x[start:end], batch)
    is_even = first.shape[0] and first.shape[0] % parts == 0
    return with_row_count(part, first.shape[0] // parts) if is_even else part


@contextlib.contextmanager
def filled(batch: Any) -> Iterator[tuple[Any, Any]]:
    """The batch, with one blank example if it has none; and the number of blanks.

    Some kernels get an empty batch wrong. What comes of the blank must not be used.
    """
    if (first := tf.nest.flatten(batch)[0]).shape[0]:
        yield batch, 0
        return
    token = _BLANKS.set(blanks := tf.maximum(1 - tf.shape(first)[0], 0))

    def padded(x: tf.Tensor) -> tf.Tensor:
        # Not `tf.pad`, which oneDNN folds into a convolution that then ignores it.
        return tf.concat([x, tf.zeros(tf.concat([[blanks], tf.shape(x)[1:]], 0), x.dtype)], 0)

    try:
        yield tf.nest.map_structure(padded, batch), blanks
    finally:
        _BLANKS.reset(token)


def training_batch_norms(model: keras.Model) -> list[keras.layers.Layer]:
    norms = (x for x in all_layers(model) if isinstance(x, keras.layers.BatchNormalization))
    return [norm for norm in norms if norm.trainable]


def batch_norms_synchronised(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """Each takes its statistics over all replicas, however it was built, and not over blanks."""

    def moments(norm: keras.Layer, own: Callable, inputs: tf.Tensor, mask: Any) -> Any:
        if mask is not None:
            return own(inputs, mask)
        axes = [axis for axis in range(inputs.shape.rank) if axis != norm.axis % inputs.shape.rank]
        if not tf.is_tensor(blanks := _BLANKS.get()):
            return keras.ops.moments(inputs, axes, synchronized=True)
        real = inputs[: tf.shape(inputs)[0] * (1 - blanks)]
        mean, variance = keras.ops.moments(real, axes, synchronized=True)
        # If no replica has an example, the moving statistics are to stay as they are.
        has_any = (
            tf.distribute.get_replica_context().all_reduce("SUM", 1.0 - tf.cast(blanks, tf.float32))
            > 0
        )
        return tf.where(has_any, mean, norm.moving_mean.value), tf.where(
            has_any, variance, norm.moving_variance.value
        )

    # Keras's `synchronized` option cannot leave the blanks out.
    return overridden(training_batch_norms(model), "_moments", moments)
