"""Keeps only each block's inputs for the backward pass, and computes the rest again there."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.layers.base import all_layers, overridden
from keras_transformers.training.parts import training_batch_norms
from keras_transformers.training.randomness import random_states


def blocks_recomputed(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """Keras's own `remat` would draw other dropout masks the second time."""
    blocks = [
        layer
        for layer in all_layers(model)
        # A batch norm would count each batch twice.
        if getattr(layer, "is_recomputable", False) and not training_batch_norms(layer)
    ]
    if not blocks:
        raise UserError(
            "training.recompute needs this library's blocks, or layers of your own that have "
            "`is_recomputable = True` and no batch norm."
        )
    return overridden(blocks, "call", _recomputed)


def _recomputed(block: keras.Layer, call: Callable, *args: Any, **kwargs: Any) -> Any:
    flat = tf.nest.flatten((args, kwargs))
    places = [at for at, x in enumerate(flat) if tf.is_tensor(x) and x.dtype.is_floating]
    states = random_states(block)
    starts = [tf.identity(state) for state in states]
    # The second time comes outside the caller's settings, such as how to sample.
    context = contextvars.copy_context()

    def run(*tensors: tf.Tensor) -> Any:
        for state, start in zip(states, starts, strict=True):
            state.assign(start)
        given = list(flat)
        for at, tensor in zip(places, tensors, strict=True):
            # Keras carries a padding mask on the tensor itself.
            tensor._keras_mask, given[at] = getattr(flat[at], "_keras_mask", None), tensor
        own_args, own_kwargs = tf.nest.pack_sequence_as((args, kwargs), given)
        return context.run(call, *own_args, **own_kwargs)

    return tf.recompute_grad(run)(*(flat[at] for at in places))
