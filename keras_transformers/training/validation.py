"""Scores the model during a run."""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformers.runtimes.precision import computing_in
from keras_transformers.runtimes.runtime import to_arrays
from keras_transformers.tasks.task import Task, Tensors
from keras_transformers.training.parts import filled, part_of
from keras_transformers.training.workers import Workers

type ByClass = dict[str, dict[str, float]]
"""A score's name -> each class's label -> its score."""


class Validation:
    """Each worker scores all of `batches` on its own devices: BLEU and AP do not add up.

    Attributes:
        by_class: From the last call of `scores`.
    """

    def __init__(
        self, task: Task, settings: Any, workers: Workers, precision: str, batches: tf.data.Dataset
    ) -> None:
        self._task, self._strategy = task, workers.strategy
        self._precision, self._batches = precision, batches
        self.by_class: ByClass = {}
        # Searches and sliding windows change their shapes, which a TPU cannot compile.
        is_on_host = isinstance(workers.strategy, tf.distribute.TPUStrategy)
        self._parts = 1 if is_on_host else workers.local_replicas
        self._outputs = tf.function(self._outputs_by_replica)
        self._loss_sums = tf.function(
            lambda targets, outputs: task.loss_sums(targets, outputs, settings),
            reduce_retracing=True,
        )

    def _outputs_by_replica(self, model_input: Any) -> tuple[Tensors, ...]:
        network, inputs = self._task.validation_outputs, self._task.as_inputs(model_input)
        if self._parts == 1:
            return (network(inputs),)

        def own_part(whole: Tensors) -> Tensors:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            with filled(part_of(whole, replica % self._parts, self._parts)) as (own, _):
                return network(own)

        # Inside a graph, `strategy.gather` gives only the first of several CPU replicas.
        return self._strategy.experimental_local_results(self._strategy.run(own_part, (inputs,)))

    def scores(self, before_each_batch: Callable[[], None] = lambda: None) -> dict[str, float]:
        with computing_in(self._task.model, self._precision):
            outputs_of = self._outputs.get_concrete_function(self._batches.element_spec[0])
        metric = self._task.validation_metric()
        sums: dict[str, float] = collections.defaultdict(float)
        counts: dict[str, float] = collections.defaultdict(float)
        for model_input, all_targets in self._batches:
            before_each_batch()
            for part, outputs in enumerate(outputs_of(model_input)):
                targets = part_of(all_targets, part, self._parts)
                if len(tf.nest.flatten(targets)[0]) == 0:
                    continue
                arrays = tf.nest.map_structure(lambda tensor: tensor.numpy(), targets)
                metric.update(arrays, to_arrays(self._task.postprocess(outputs)))
                for term, value in self._loss_sums(targets, outputs).items():
                    sums[term] += float(value)
                for term, value in self._task.loss_counts(targets).items():
                    counts[term] += float(value)
        loss = sum(sums[term] / max(counts[term], 1.0) for term in sums)
        results = metric.result().items()
        self.by_class = {k.removesuffix("_by_class"): x for k, x in results if isinstance(x, dict)}
        return {"loss": loss, **{name: x for name, x in results if isinstance(x, float)}}
