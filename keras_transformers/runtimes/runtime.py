"""What every runtime offers, and the work that is the same on all of them."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from keras_transformers.data.data_set import Examples
from keras_transformers.data.graph_errors import file_errors_explained
from keras_transformers.data.tuning import untuned
from keras_transformers.errors import UserError, all_or_raise
from keras_transformers.tasks.task import Arrays, Task, Tensors

DESCRIPTION_FILE = "keras_transformers.json"


class Runtime(Protocol):
    task: Task

    def batches(self, raw: Sequence[bytes]) -> Iterable[list[int]]:
        """The indices of the inputs to `serve` together."""

    def serve(self, raw: Sequence[bytes]) -> Arrays:
        """Raw inputs -> the task's served outputs."""

    def network(self, inputs: Tensors) -> Arrays:
        """Preprocessed inputs -> the network's outputs."""

    def keras_task(self) -> Task:
        """The task with its Keras model, to train or export."""

    def configured(self, **options: Any) -> Runtime:
        """A runtime for `task.configured(**options)`."""


def to_arrays(tensors: Tensors) -> Arrays:
    return {name: np.asarray(tensor) for name, tensor in tensors.items()}


def first_row(tensors: Tensors) -> Arrays:
    return {name: values[0] for name, values in to_arrays(tensors).items()}


def serve_named(
    runtime: Runtime, names: Sequence[str], raw: Sequence[bytes]
) -> list[Arrays | UserError]:
    """Each input's served outputs, or the error that names it. One bad input spoils no other."""
    results: dict[int, Arrays | UserError] = {}
    for batch in runtime.batches(raw):
        served = _serve_batch(runtime, [names[i] for i in batch], [raw[i] for i in batch])
        results |= zip(batch, served, strict=True)
    return [results[index] for index in range(len(raw))]


def _serve_batch(
    runtime: Runtime, names: Sequence[str], raw: Sequence[bytes]
) -> list[Arrays | UserError]:
    try:
        served = runtime.serve(raw)
    except tf.errors.InvalidArgumentError:
        if len(raw) > 1:
            halves = slice(len(raw) // 2), slice(len(raw) // 2, None)
            return [row for half in halves for row in _serve_batch(runtime, names[half], raw[half])]
        # If a good input fails too, the input was not the cause, and that error is the news.
        runtime.serve(runtime.task.sample_inputs(1))
        return [UserError(f"{names[0]} {runtime.task.unreadable}")]
    return [{key: values[row] for key, values in served.items()} for row in range(len(raw))]


def score(runtime: Runtime, examples: Examples) -> dict[str, Any]:
    """The task's scores on aligned examples, by the same path as a served request."""
    metric = runtime.task.metric()
    batches = untuned(examples.stream().batch(runtime.task.read_ahead))
    with file_errors_explained():
        for names, raw, targets in batches.as_numpy_iterator():
            names = [name.decode(errors="replace") for name in names]
            rows = all_or_raise(serve_named(runtime, names, raw))
            metric.update(targets, {key: np.stack([row[key] for row in rows]) for key in rows[0]})
    return {**metric.result(), "examples": len(examples)}
