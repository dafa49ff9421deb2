"""One Keras optimiser for each learning rate among a model's weights."""

import re
from collections.abc import Collection, Sequence

import keras
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.training.muon import Muon
from keras_transformers.training.recipe import OptimizerSettings, RateGroup

BLOCK_PATH = re.compile(r".*\bblock_\d+/")
HEAD = "(^|/)head/"


def rate_scales(
    paths: Sequence[str], settings: OptimizerSettings, in_backbone: Collection[str] = ()
) -> list[float]:
    """Each weight's share of the learning rate. `paths` run from the model's input to its output.

    Layer decay multiplies the rate once for each block from the weight's own to the last, and
    once more below the first block. The first group that matches multiplies it again.

    A backbone that was built apart has paths of its own, so a group may also match those
    `in_backbone` with "backbone/" before them.
    """

    def matches(group: RateGroup, path: str) -> bool:
        names = (path, f"backbone/{path}") if path in in_backbone else (path,)
        return any(re.search(group.match, name) for name in names)

    blocks = [match and match[0] for match in map(BLOCK_PATH.match, paths)]
    order = list(dict.fromkeys(filter(None, blocks)))
    scales, passed = [], 0
    for path, block in zip(paths, blocks, strict=True):
        if block:
            passed = order.index(block) + 1
        is_above_all = not block and passed == len(order)
        levels = 0 if is_above_all else len(order) + 1 - passed
        group = next((group for group in settings.groups if matches(group, path)), None)
        scales.append(settings.layer_decay**levels * (group.rate_scale if group else 1.0))
    for group in settings.groups:
        if not any(matches(group, path) for path in paths):
            log.warning(
                "optimizer.groups: %r matches no weight, such as %s.", group.match, paths[-1]
            )
    return scales


def with_literal_groups(settings: OptimizerSettings, model: keras.Model) -> OptimizerSettings:
    """Without the groups that match no weight by its own path."""
    paths = [weight.path for weight in model.trainable_weights]
    groups = [x for x in settings.groups if any(re.search(x.match, path) for path in paths)]
    return settings.model_copy(update={"groups": tuple(groups)})


def for_head_alone(settings: OptimizerSettings) -> OptimizerSettings:
    rest = RateGroup(match=f"^(?!.*{HEAD})", rate_scale=0)
    return settings.model_copy(update={"groups": (rest, *settings.groups)})


class GroupedOptimizer:
    """Updates `variables`, which leave out the groups whose rate is zero.

    The first `muon_count` of them are for `apply_muon`, and the rest for `apply`.
    """

    def __init__(self, model: keras.Model, settings: OptimizerSettings) -> None:
        weights = model.trainable_weights
        groups: dict[float, list[keras.Variable]] = {}
        kernels, self._muon_peaks = [], []
        in_backbone = {x.path for x in getattr(getattr(model, "backbone", None), "weights", ())}
        scales = rate_scales([weight.path for weight in weights], settings, in_backbone)
        for weight, scale in zip(weights, scales, strict=True):
            if scale and settings.name == "muon" and _is_block_kernel(weight):
                kernels.append(weight)
                self._muon_peaks.append(settings.learning_rate * scale)
            elif scale:
                groups.setdefault(scale, []).append(weight)
        self.variables = [*kernels, *(weight for members in groups.values() for weight in members)]
        if not self.variables:
            raise UserError("There is nothing to train: every weight is frozen.")
        self._least_rate, self.muon_count = settings.min_learning_rate, len(kernels)
        decays = [settings.weight_decay * _is_decayed(kernel, settings) for kernel in kernels]
        self._muon = Muon(kernels, settings.momentum, decays)
        self._groups = [
            (settings.learning_rate * scale, members, _optimizer(settings, members))
            for scale, members in groups.items()
        ]

    @property
    def state(self) -> list[keras.Variable]:
        """The moments and step counts."""
        optimizers = [self._muon, *(optimizer for *_, optimizer in self._groups)]
        return [variable for optimizer in optimizers for variable in optimizer.variables]

    @property
    def has_head(self) -> bool:
        """Whether it trains a layer called `head`, and others too."""
        return {bool(re.search(HEAD, x.path)) for x in self.variables} == {True, False}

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

    def muon_rates(self, factor: float) -> tf.Tensor:
        return tf.constant([self.rate(peak, factor) for peak in self._muon_peaks])

    def apply_muon(self, gradients: Sequence[tf.Tensor], rates: tf.Tensor) -> None:
        self._muon.apply(gradients, rates)


def _is_block_kernel(weight: keras.Variable) -> bool:
    return len(weight.shape) == 2 and bool(BLOCK_PATH.match(weight.path))


def _is_decayed(weight: keras.Variable, settings: OptimizerSettings) -> bool:
    return bool(re.search(settings.weight_decay_on, weight.path))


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
    spared = [weight for weight in weights if not _is_decayed(weight, settings)]
    optimizer.exclude_from_weight_decay(var_list=spared)
    optimizer.build(weights)
    return optimizer
