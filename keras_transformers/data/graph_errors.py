"""Carries a message for the user out of a tf.data pipeline, whose errors are TensorFlow's."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from keras_transformers.errors import UserError

START, END = "<<<", ">>>"
UNREAD_FILE = re.compile(r"Iterator::\S+ (.+); (.+)\s+\[\[.*ReadFile")


def cause_of(error: tf.errors.OpError) -> str:
    """Its first line, without the nodes that it came through."""
    return error.message.rpartition("}} ")[2].partition("\n")[0]


def in_python(function: Callable[..., Any], arguments: list[tf.Tensor], types: Any) -> Any:
    """`tf.numpy_function`, for a function that may raise `UserError`."""

    def call(*arrays: Any) -> Any:
        try:
            return function(*arrays)
        except UserError as error:
            raise ValueError(START + str(error) + END) from None

    return tf.numpy_function(call, arguments, types, stateful=False)


@contextlib.contextmanager
def file_errors_explained() -> Iterator[None]:
    """Surrounds the reading of a pipeline."""
    try:
        yield
    except tf.errors.OpError as error:
        message, found, _ = error.message.partition(START)[2].partition(END)
        if found:
            raise UserError(message) from None
        if unread := UNREAD_FILE.search(error.message):
            raise UserError(f"Cannot read {unread[1]}: {unread[2]}.") from None
        raise
