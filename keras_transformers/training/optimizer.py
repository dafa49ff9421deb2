"""One Keras optimiser for each learning rate among a model's weights."""

import re
from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.training.recipe import OptimizerSettings

BLOCK_PATH = re.compile(r".*\bblock_\d+/")


def rate_scales(paths: Sequence[str], settings: OptimizerSettings) -> list[float]:
    """Each weight's share of the learning rate. `paths` run from the model's input to its output.

    Layer decay multiplies the rate once for each block from the weight's own to the last, and
    once more below the first block. The first group that matches multiplies it again.
    """
    blocks = [match and match[0] for match in map(BLOCK_PATH.match, paths)]
    order = list(dict.fromkeys(filter(None, blocks)))
    scales, passed = [], 0
    for path, block in zip(paths, blocks, strict=True):
        if block:
            passed = order.index(block) + 1
        is_above_all = not block and passed == len(order)
        levels = 0 if is_above_all else len(order) + 1 - passed
        group = next((group for group in settings.groups if re.search(group.match, path)), None)
        scales.append(settings.layer_decay**levels * (group.rate_scale if group else 1.0))
    for group in settings.groups:
        if not any(re.search(group.match, path) for path in paths):
            log.warning(
                "optimizer.groups: %r matches no weight, such as %s.", group.match, paths[-1]
            )
    return scales


class GroupedOptimizer:
    """Updates `variables`, which leave out the groups whose rate is zero."""

    def __init__(self, model: keras.Model, settings: OptimizerSettings) -> None:
        weights = model.trainable_weights
        groups: dict[float, list[keras.Variable]] = {}
        for weight, scale in zip(
            weights, rate_scales([w.path for w in weights], settings), strict=True
        ):
            if scale:
                groups.setdefault(scale, []).append(weight)
        if not groups:
            raise UserError("There is nothing to train: every weight is frozen.")
        self._least_rate = settings.min_learning_rate
        self.variables = [weight for members in groups.values() for weight in members]
        self._groups = [
            (settings.learning_rate * scale, members, _optimizer(settings, members))
            for scale, members in groups.items()
        ]

    @property
    def state(self) -> list[keras.Variable]:
        """The moments and step counts."""
        return [variable for *_, optimizer in self._groups for variable in optimizer.variables]

    def rate(self, peak: float, factor: float) -> float:
        """At a factor of 0, all groups meet at the same least rate, as in SETR's schedule."""
        least = min(self._least_rate, peak)
        return least + (peak - least) * factor

    def set_rate_factor(self, factor: float) -> None:
        for peak, _, optimizer in self._groups:
            optimizer.learning_rate = self.rate(peak, factor)

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        remaining = iter(gradients)
        for _, members, optimizer in self._groups:
            optimizer.apply([next(remaining) for _ in members], members)


def _optimizer(settings: OptimizerSettings, weights: list[keras.Variable]) -> keras.Optimizer:
    shared = {
        "learning_rate": settings.learning_rate,
        "weight_decay": settings.weight_decay or None,
    }
    if settings.name == "sgd":
        optimizer = keras.optimizers.SGD(momentum=settings.momentum, **shared)
    else:
        # Keras's Adam decouples its weight decay, and unlike its AdamW accepts none.
        first, second = settings.betas
        optimizer = keras.optimizers.Adam(
            beta_1=first, beta_2=second, epsilon=settings.epsilon, **shared
        )
    spared = [weight for weight in weights if not re.search(settings.weight_decay_on, weight.path)]
    optimizer.exclude_from_weight_decay(var_list=spared)
    optimizer.build(weights)
    return optimizer
