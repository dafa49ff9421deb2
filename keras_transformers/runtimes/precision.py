"""Choosing what a model computes in, while its weights and its saved form stay as they are."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from keras_transformers.layers import FeedForward, MultiHeadAttention, TokenEmbedding
from keras_transformers.layers.base import all_layers

# The largest `Task.disagreement` with a float32 model that each precision accounts for.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "int8": 1e-1}
POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def hardware_gains_from_bfloat16() -> bool:
    if tf.config.list_logical_devices("TPU"):
        return True
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    # Without these instructions, a CPU emulates bfloat16 more slowly than it runs float32.
    cpu = Path("/proc/cpuinfo")
    return cpu.is_file() and bool(re.search(r"\b(avx512|amx)_bf16\b", cpu.read_text()))


@contextlib.contextmanager
def computing_in(model: keras.Model, precision: str) -> Iterator[None]:
    """While it lasts, the layers with float32 weights compute, and are traced, in `precision`."""
    switchable = ("float32", "mixed_float16", "mixed_bfloat16")
    before = [
        (layer, layer.dtype_policy)
        for layer in all_layers(model)
        if layer.dtype_policy.name in switchable
    ]
    for layer, _ in before:
        layer.dtype_policy = POLICIES[precision]
    try:
        yield
    finally:
        for layer, policy in before:
            layer.dtype_policy = policy


class _Transposed:
    """Stands in for a matrix that is `stored` transposed. TensorFlow's products read it so."""

    def __init__(self, stored: tf.Variable) -> None:
        self.stored, self.dtype, self.shape = stored, stored.dtype, stored.shape[::-1]

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.transpose(self.stored)


def stored_form(weight: keras.Variable) -> tuple[tf.Variable, bool]:
    """The variable behind a weight, and whether that is transposed."""
    value = weight.value
    return (value.stored, True) if isinstance(value, _Transposed) else (value, False)


@contextlib.contextmanager
def weights_cast_once(model: keras.Model, precision: str) -> Iterator[None]:
    """While it lasts, the weights that would be cast to `precision` in every call are stored so.

    Dense kernels are also transposed, which oneDNN's half-precision products pack faster.
    """
    own = [layer for layer in all_layers(model) if layer.compute_dtype == precision != "float32"]
    # Keras has no public way to store a weight in another type than it was made with.
    weights = [
        x for layer in own for x in layer._trainable_variables + layer._non_trainable_variables
    ]
    tables = {id(layer.table) for layer in own if isinstance(layer, TokenEmbedding)}
    # A layer of the user's own may do more with a kernel than multiply by it.
    ours = (layer for layer in own if isinstance(layer, MultiHeadAttention | FeedForward))
    kernels = {id(x) for layer in ours for x in layer.weights if x.name == "kernel" and x.ndim == 2}
    cast = (x for x in weights if x.dtype == "float32" and (x._autocast or id(x) in tables))
    before = [(weight, weight._value) for weight in cast]
    try:
        for weight, value in before:
            rounded = tf.cast(tf.transpose(value) if id(weight) in kernels else value, precision)
            stored = tf.Variable(rounded, trainable=False)
            weight._value = _Transposed(stored) if id(weight) in kernels else stored
        yield
    finally:
        for weight, value in before:
            weight._value = value
