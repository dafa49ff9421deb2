"""Building a model whose weights are about to be replaced."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def weights_left_blank() -> contextlib.AbstractContextManager[None]:
    """While it lasts, new matrices hold anything. Drawing them is slower than reading a file."""

    def create(make: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        layout = {name: options[name] for name in ("shape", "dtype")}
        # Keras passes a weight's initialiser as a function, along with the shape.
        if callable(options["initial_value"]) and len(options["shape"] or ()) > 1:
            options["initial_value"] = lambda: tf.raw_ops.Empty(**layout)
        return make(**options)

    return tf.variable_creator_scope(create)
