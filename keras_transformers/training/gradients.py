"""The gradient of the loss over a global batch, however that is shared out."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.runtimes.precision import computing_in, hardware_gains_from_bfloat16
from keras_transformers.tasks.task import Task, Tensors
from keras_transformers.training import parts
from keras_transformers.training.randomness import reseed
from keras_transformers.training.recipe import Recipe, TrainingSettings
from keras_transformers.training.recomputation import blocks_recomputed
from keras_transformers.training.workers import Workers


class Summed(NamedTuple):
    """Each replica holds the same values. `losses` are by term, and add up to the loss."""

    losses: Tensors
    norm: tf.Tensor
    gradients: list[tf.Tensor]


def accumulation_steps(settings: TrainingSettings, replicas: int) -> int:
    """Fewer than asked for, if the replicas leave each other too few examples."""
    return min(settings.accumulation, math.ceil(settings.batch_size / replicas))


class Gradients:
    """Runs `task` on distributed batches that look like `batch_spec`."""

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        workers: Workers,
        weights: Sequence[keras.Variable],
        batch_spec: Any,
    ) -> None:
        self._task, self._recipe, self._replicas = task, recipe, workers.replicas
        self._variables = [weight.value for weight in weights]
        self._parts = accumulation_steps(recipe.training, workers.replicas)
        self._run = run = workers.strategy.run
        self._add = tf.function(lambda *sums: run(_added, sums), autograph=False)
        self._sum = tf.function(lambda *local: run(self._summed, local), autograph=False)
        self.precision: str = recipe.training.precision
        if self.precision == "auto" and hardware_gains_from_bfloat16():
            self.precision = "bfloat16"
            try:
                self._one_part = self._traced(batch_spec)
                return
            except UserError:
                raise
            except TypeError, ValueError:
                # A user's layer may hold float32 constants.
                log.info("The model does not compute in bfloat16; trying float32.")
        if recipe.training.precision == "auto":
            self.precision = "float32"
        self._one_part = self._traced(batch_spec)

    def __call__(self, batch: Any, step: int, loss_scale: float = 1.0) -> Summed:
        first, scale = step * self._parts, tf.constant(loss_scale, tf.float32)
        total = self._one_part(batch, tf.constant(first, tf.int64), scale)
        for number in range(first + 1, first + self._parts):
            total = self._add(total, self._one_part(batch, tf.constant(number, tf.int64), scale))
        return total if self._parts == 1 else self._sum(total, scale)

    def _traced(self, batch_spec: Any) -> Callable[..., Any]:
        model, settings, local = self._task.model, self._recipe.training, self._local
        if settings.xla and self._replicas > 1 and parts.training_batch_norms(model):
            log.warning("training.xla is not used: batch norm has to reach the other replicas.")
        elif settings.xla:
            local = tf.function(local, jit_compile=True)
        # A TPU takes only tensors as arguments.
        one_part = tf.function(
            lambda *rest: self._run(lambda *own: self._on_replica(local, *own), rest)
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(computing_in(model, self.precision))
            if self._replicas * self._parts > 1:
                stack.enter_context(parts.batch_norms_synchronised(model))
            if settings.recompute:
                stack.enter_context(blocks_recomputed(model))
            scalars = tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float32)
            return one_part.get_concrete_function(batch_spec, *scalars)

    def _on_replica(self, local: Callable, batch: Any, number: tf.Tensor, scale: tf.Tensor) -> Any:
        """`number` counts the parts since the start of the run."""
        replicas = tf.distribute.get_replica_context()
        own = number * self._replicas + tf.cast(replicas.replica_id_in_sync_group, tf.int64)
        reseed(self._task.model, self._recipe.training.seed, own)
        # Each term is averaged over the tokens, boxes or pixels of the whole global batch.
        counts = replicas.all_reduce("SUM", self._task.loss_counts(batch[1]))
        found = local(parts.part_of(batch, number % self._parts, self._parts), counts, scale)
        # With accumulation, the replicas exchange their gradients only once, after the last part.
        return self._summed(found, scale) if self._parts == 1 else found

    def _local(self, batch: Any, counts: Tensors, scale: tf.Tensor) -> tuple[Tensors, list]:
        task, shares = self._task, self._replicas * self._parts
        filled = parts.filled(batch) if shares > 1 else contextlib.nullcontext((batch, 0))
        with filled as (own, blanks), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._variables)
            outputs = task.forward(task.as_inputs(own[0]), training=True)
            sums = task.loss_sums(own[1], outputs, self._recipe.data)
            is_real = tf.cast(1 - blanks, tf.float32)
            losses = {term: is_real * sums[term] / tf.maximum(counts[term], 1.0) for term in sums}
            if penalties := [tf.cast(each, tf.float32) for each in task.model.losses]:
                losses["penalties"] = tf.add_n(penalties) / shares
            scaled = tf.add_n(list(losses.values())) * scale
        gradients = tape.gradient(scaled, self._variables, unconnected_gradients="zero")
        # Dense, because Keras's optimisers treat an embedding's sparse gradient differently.
        return losses, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _summed(self, local: tuple[Tensors, list], scale: tf.Tensor) -> Summed:
        # A collective needs to know its device, which a function's arguments do not say.
        local = tf.nest.map_structure(tf.identity, local)
        losses, gradients = tf.distribute.get_replica_context().all_reduce("SUM", local)
        if self.precision == "float16":
            gradients = [gradient / scale for gradient in gradients]
        return Summed(losses, tf.linalg.global_norm(gradients), gradients)


def _added(first: Any, second: Any) -> Any:
    return tf.nest.map_structure(tf.add, first, second)
