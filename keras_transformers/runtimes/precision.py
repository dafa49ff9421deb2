"""Computing in bfloat16 with a model whose weights, and saved form, stay float32."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf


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
    """While it lasts, calls and traces of the model's float32 layers compute in `precision`."""
    # Keras has no public way to reach the layers inside a layer.
    layers = model._flatten_layers() if precision == "bfloat16" else []
    switched = [layer for layer in layers if layer.dtype_policy.name == "float32"]
    for layer in switched:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer in switched:
            layer.dtype_policy = "float32"
