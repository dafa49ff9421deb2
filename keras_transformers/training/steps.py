"""One step of training: the gradient, the check that it is finite, and the update."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformers.runtimes.precision import hardware_gains_from_bfloat16
from keras_transformers.tasks.task import Task
from keras_transformers.training.gradients import Gradients, Summed
from keras_transformers.training.optimizer import GroupedOptimizer
from keras_transformers.training.recipe import Recipe
from keras_transformers.training.workers import Workers

FIRST_LOSS_SCALE = 2.0**15
STEPS_BEFORE_DOUBLING = 2000


class NonFiniteError(ArithmeticError):
    """The loss or the gradients overflowed. The weights are still those from before the step."""


@dataclasses.dataclass
class LossScale:
    """In float16, the loss is multiplied by as much as keeps the gradients finite."""

    factor: float
    steady_steps: int = 0


class Steps:
    """Trains `task` on distributed batches that look like `batch_spec`."""

    def __init__(self, task: Task, recipe: Recipe, workers: Workers, batch_spec: Any) -> None:
        self._settings, self._workers = recipe.optimizer, workers
        with workers.strategy.scope():
            self.optimizer = GroupedOptimizer(task.model, recipe.optimizer)
        self.gradients = Gradients(task, recipe, workers, self.optimizer.variables, batch_spec)
        self._is_scaled = self.gradients.precision == "float16"
        self.loss_scale = LossScale(FIRST_LOSS_SCALE if self._is_scaled else 1.0)
        # XLA fuses the optimiser's many passes over each weight into one. With several replicas
        # the update has to exchange values, which it cannot do inside a compiled function.
        self._update = tf.function(
            lambda *arguments: workers.strategy.run(self._replica_update, arguments),
            jit_compile=workers.replicas == 1,
            autograph=False,
        )
        # Muon's work is matrix products, which on a CPU are faster without XLA in bfloat16 only.
        self._update_by_muon = tf.function(
            self._muon_update,
            jit_compile=workers.replicas == 1 and not hardware_gains_from_bfloat16(),
            autograph=False,
        )

    def _clipping(self, norm: tf.Tensor) -> tf.Tensor:
        limit = self._settings.clip_norm
        return 1.0 if limit is None else limit / tf.maximum(norm, limit)

    def _replica_update(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> None:
        # Keras would clip each replica's share before the sum, so clipping happens here; and it
        # sums over the replicas again, which the division undoes.
        scale = self._clipping(norm) / self._workers.replicas
        self.optimizer.apply([gradient * scale for gradient in gradients])

    def _muon_update(self, gradients: list[tf.Tensor], norm: tf.Tensor, rates: tf.Tensor) -> None:
        scale = self._clipping(self._workers.first(norm))
        self.optimizer.apply_muon([self._workers.first(x) * scale for x in gradients], rates)

    def train(self, batch: Any, rate_factor: float, step: int = 0) -> dict[str, float]:
        """`step` counts from 0, and decides the dropout."""
        scale = self.loss_scale
        while True:
            summed = self.gradients(batch, step, scale.factor)
            loss = sum(float(self._workers.first(term)) for term in summed.losses.values())
            norm = float(self._workers.first(summed.norm))
            if math.isfinite(loss) and math.isfinite(norm):
                break
            if not (self._is_scaled and math.isfinite(loss) and scale.factor > 1):
                raise NonFiniteError(self._cause(batch, summed))
            # The same batch again, so that no step is lost.
            scale.factor, scale.steady_steps = scale.factor / 2, 0
        scale.steady_steps += 1
        if self._is_scaled and scale.steady_steps % STEPS_BEFORE_DOUBLING == 0:
            scale.factor *= 2
        self.optimizer.set_rate_factor(rate_factor)
        if count := self.optimizer.muon_count:
            rates = self.optimizer.muon_rates(rate_factor)
            self._update_by_muon(summed.gradients[:count], summed.norm, rates)
        self._update(summed.gradients[count:], summed.norm)
        rate = self.optimizer.rate(self._settings.learning_rate, rate_factor)
        return {"loss": loss, "gradient_norm": norm, "learning_rate": rate}

    def _cause(self, batch: Any, summed: Summed) -> str:
        local = tf.nest.flatten(self._workers.strategy.experimental_local_results(batch))
        losses = {term: float(self._workers.first(x)) for term, x in summed.losses.items()}
        if terms := [term for term, value in losses.items() if not math.isfinite(value)]:
            found = f"the loss is {losses[terms[0]]}, in {' and '.join(terms)}"
        else:
            pairs = zip(self.optimizer.variables, summed.gradients, strict=True)
            paths = [x.path for x, own in pairs if not np.isfinite(self._workers.first(own)).all()]
            found = f"the gradient {f'of {paths[-1]} is not finite' if paths else 'overflows'}"
        if not all(np.isfinite(x).all() for x in local if x.dtype.is_floating):
            return f"{found}, because the batch itself holds NaN or infinity"
        remedy = "training.precision=bfloat16 or float32, " * self._is_scaled
        return (
            f"{found}. Try {remedy}a lower optimizer.learning_rate, or optimizer.clip_norm; with "
            "batches of your own, look for labels out of range"
        )
