"""Checkpoint averaging: section 6.1 of "Attention Is All You Need"."""

import dataclasses

import keras
import numpy as np

from keras_transformers.quiet import log
from keras_transformers.training.recipe import TrainingSettings


@dataclasses.dataclass
class Means:
    """The mean of each weight at `taken` points, and the progress at which the others are `due`."""

    due: list[float]
    taken: int = 0
    weights: list[np.ndarray] = dataclasses.field(default_factory=list)


class Averaging:
    """After the last step, gives the model the mean of its weights at points near the end."""

    def __init__(self, model: keras.Model, settings: TrainingSettings) -> None:
        self._weights = model.trainable_weights
        count, share = settings.average_checkpoints, settings.average_share
        self.means = Means(np.linspace(1 - share, 1, count).tolist() if count > 1 else [])

    def after_step(self, progress: float) -> None:
        means = self.means
        if not means.due or progress < means.due[0] - 1e-9:
            return
        means.due = [point for point in means.due if point - 1e-9 > progress]
        means.taken += 1
        means.weights = means.weights or [np.zeros(x.shape, "float32") for x in self._weights]
        for mean, weight in zip(means.weights, self._weights, strict=True):
            mean += (weight.numpy() - mean) / means.taken
        if not means.due:
            for mean, weight in zip(means.weights, self._weights, strict=True):
                weight.assign(mean)
            log.info("Averaged %d checkpoints.", means.taken)
