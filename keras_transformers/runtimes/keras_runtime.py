"""Runs a task's Keras model, as the same graphs that a SavedModel holds."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from keras_transformers.runtimes.runtime import to_arrays
from keras_transformers.tasks.task import Arrays, Stages, Task, Tensors

# The setting is the whole process's, and two threads would restore each other's value.
_EAGER_SWITCH = threading.RLock()


def raw_spec(task: Task) -> tf.TensorSpec:
    return tf.TensorSpec([None], tf.string, name=task.input_name)


def served_by(serve: Callable[[tf.Tensor], Tensors], raw: Sequence[bytes]) -> Arrays:
    # Run eagerly, `tf.map_fn` would otherwise have AutoGraph rewrite what it calls.
    unconverted = tf.autograph.experimental.do_not_convert(serve)
    return to_arrays(unconverted(tf.constant(list(raw), tf.string)))


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    with _EAGER_SWITCH:
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            yield
        finally:
            tf.config.run_functions_eagerly(before)


class KerasRuntime:
    """With `xla`, the network is compiled; a stock model server then refuses it."""

    def __init__(self, task: Task, xla: bool = False) -> None:
        self.task = task
        network = task.compiled_network() if xla else task.network
        self.network_graph = tf.function(
            lambda inputs: network(inputs), input_signature=[task.input_specs(None)]
        )
        stages = Stages(task.preprocess, self.network_graph, task.postprocess)
        self.serving_graph = tf.function(
            lambda raw: task.serve(raw, stages),
            input_signature=[raw_spec(task)],
            autograph=False,
        )

    def batches(self, raw: Sequence[bytes]) -> Iterable[list[int]]:
        return self.task.serving_batches(raw)

    def serve(self, raw: Sequence[bytes]) -> Arrays:
        return served_by(self.serving_graph.__call__, raw)

    def network(self, inputs: Tensors) -> Arrays:
        return to_arrays(self.network_graph(inputs))

    def keras_task(self) -> Task:
        return self.task

    def configured(self, **options: Any) -> KerasRuntime:
        task = self.task.configured(**options)
        return self if task.describe() == self.task.describe() else KerasRuntime(task)
