"""The graphs of a training run: gradients, the update and validation, on any strategy."""

import collections
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformers.quiet import log
from keras_transformers.runtimes.precision import computing_in, hardware_gains_from_bfloat16
from keras_transformers.runtimes.runtime import to_arrays
from keras_transformers.tasks.task import Task, Tensors
from keras_transformers.training.optimizer import GroupedOptimizer
from keras_transformers.training.recipe import Recipe


class NonFiniteError(ArithmeticError):
    """The loss or the gradients overflowed. The weights are still those from before the step."""


class Steps:
    """Runs `task` on batches that `strategy` has distributed and that look like `batch_spec`."""

    def __init__(
        self, task: Task, recipe: Recipe, strategy: tf.distribute.Strategy, batch_spec: Any
    ) -> None:
        self._task, self._recipe, self._strategy = task, recipe, strategy
        with strategy.scope():
            self._optimizer = GroupedOptimizer(task.model, recipe.optimizer)
        self._gradients = self._trace_gradients(batch_spec)
        # XLA fuses the optimiser's many passes over each weight into one. With several replicas
        # the update has to exchange values, which it cannot do inside a compiled function.
        self._update = tf.function(
            lambda *arguments: strategy.run(self._replica_update, arguments),
            jit_compile=strategy.num_replicas_in_sync == 1,
            autograph=False,
        )
        self._outputs = tf.function(self._outputs_by_replica)
        self._loss_sums = tf.function(
            lambda targets, outputs: task.loss_sums(targets, outputs, recipe.data),
            reduce_retracing=True,
        )

    def _trace_gradients(self, batch_spec: Any) -> Any:
        def traced() -> Any:
            # A synchronised batch norm cannot reach the other replicas from a function of its own.
            local = self._local_gradients
            if self._recipe.training.xla:
                local = tf.function(local, jit_compile=True)
            step = tf.function(
                lambda batch: self._strategy.run(self._summed_gradients, (local, batch))
            )
            with computing_in(self._task.model, self.precision):
                return step.get_concrete_function(batch_spec)

        self.precision: str = self._recipe.training.precision
        if self.precision == "auto":
            if hardware_gains_from_bfloat16():
                self.precision = "bfloat16"
                try:
                    return traced()
                except (TypeError, ValueError):
                    # A user's layer may hold float32 constants.
                    log.info("The model does not compute in bfloat16; trying float32.")
            self.precision = "float32"
        return traced()

    def _run(self, network: Callable[[Tensors], Tensors], model_input: Any) -> Tensors:
        inputs = self._task.as_inputs(model_input)
        first = next(iter(inputs.values()))
        if self._strategy.num_replicas_in_sync == 1 or first.shape[0]:
            return network(inputs)
        # A short batch can leave a replica no examples, which some kernels get wrong. It then
        # runs on one blank example, whose outputs are dropped.
        count = tf.shape(first)[0]
        blanks = tf.maximum(1 - count, 0)
        padded = {
            # Not `tf.pad`, which oneDNN folds into a convolution that then ignores it.
            name: tf.concat([x, tf.zeros(tf.concat([[blanks], tf.shape(x)[1:]], 0), x.dtype)], 0)
            for name, x in inputs.items()
        }
        return {name: x[:count] for name, x in network(padded).items()}

    def _loss(self, targets: Any, outputs: Tensors, counts: Tensors) -> tf.Tensor:
        sums = self._task.loss_sums(targets, outputs, self._recipe.data)
        return tf.add_n([sums[term] / tf.maximum(counts[term], 1.0) for term in sums])

    def _local_gradients(self, batch: Any, counts: Tensors) -> tuple[tf.Tensor, list[tf.Tensor]]:
        inputs, targets = batch
        variables = [weight.value for weight in self._optimizer.variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            outputs = self._run(functools.partial(self._task.forward, training=True), inputs)
            loss = self._loss(targets, outputs, counts)
            for penalty in self._task.model.losses:
                loss += tf.cast(penalty, tf.float32) / self._strategy.num_replicas_in_sync
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        # Dense, because Keras's optimisers treat an embedding's sparse gradient differently.
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _summed_gradients(self, local: Any, batch: Any) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """The loss is averaged over the global batch, however that is shared out."""
        replicas = tf.distribute.get_replica_context()
        counts = replicas.all_reduce("SUM", self._task.loss_counts(batch[1]))
        loss, gradients = replicas.all_reduce("SUM", local(batch, counts))
        return loss, tf.linalg.global_norm(gradients), gradients

    def _replica_update(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> None:
        # Keras would clip each replica's share before the sum, so clipping happens here; and it
        # sums over the replicas again, which the division undoes.
        limit = self._recipe.optimizer.clip_norm
        clipping = 1.0 if limit is None else limit / tf.maximum(norm, limit)
        scale = clipping / self._strategy.num_replicas_in_sync
        self._optimizer.apply([gradient * scale for gradient in gradients])

    def train(self, batch: Any, rate_factor: float) -> dict[str, float]:
        loss, norm, gradients = self._gradients(batch)
        logs = {"loss": self._number(loss), "gradient_norm": self._number(norm)}
        for name, value in logs.items():
            if not math.isfinite(value):
                raise NonFiniteError(f"the {name.replace('_', ' ')} is {value}")
        self._optimizer.set_rate_factor(rate_factor)
        self._update(gradients, norm)
        rate = self._optimizer.rate(self._recipe.optimizer.learning_rate, rate_factor)
        return {**logs, "learning_rate": rate}

    def _number(self, mirrored: Any) -> float:
        return float(self._strategy.experimental_local_results(mirrored)[0])

    def _outputs_by_replica(self, batch: Any) -> tuple[tuple[Any, Tensors], ...]:
        inputs, targets = batch
        outputs = self._strategy.run(
            lambda each: self._run(self._task.validation_outputs, each), (inputs,)
        )
        # Inside a graph, `strategy.gather` gives only the first of several CPU replicas.
        return self._strategy.experimental_local_results((targets, outputs))

    def validate(self, batches: tf.distribute.DistributedDataset) -> dict[str, float]:
        with computing_in(self._task.model, self.precision):
            outputs_of = self._outputs.get_concrete_function(batches.element_spec)
        metric = self._task.metric()
        sums: dict[str, float] = collections.defaultdict(float)
        counts: dict[str, float] = collections.defaultdict(float)
        for targets, outputs in itertools.chain.from_iterable(map(outputs_of, batches)):
            if len(tf.nest.flatten(outputs)[0]) == 0:
                continue
            arrays = tf.nest.map_structure(lambda tensor: tensor.numpy(), targets)
            metric.update(arrays, to_arrays(self._task.postprocess(outputs)))
            for term, value in self._loss_sums(targets, outputs).items():
                sums[term] += float(value)
            for term, value in self._task.loss_counts(targets).items():
                counts[term] += float(value)
        loss = sum(sums[term] / max(counts[term], 1.0) for term in sums)
        scores = {name: x for name, x in metric.result().items() if isinstance(x, float)}
        return {"loss": loss, **scores}
