"""Choosing what a model computes in, while its weights and its saved form stay as they are."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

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


@contextlib.contextmanager
def weights_cast_once(model: keras.Model, precision: str) -> Iterator[None]:
    """While it lasts, the weights that would be cast to `precision` in every call are stored so."""
    own = (layer for layer in all_layers(model) if layer.compute_dtype == precision != "float32")
    # Keras has no public way to store a weight in another type than it was made with.
    weights = [
        x for layer in own for x in layer._trainable_variables + layer._non_trainable_variables
    ]
    before = [(x, x._value) for x in weights if x._autocast and x.dtype == "float32"]
    try:
        for weight, value in before:
            weight._value = tf.Variable(tf.cast(value, precision), trainable=False)
        yield
    finally:
        for weight, value in before:
            weight._value = value
