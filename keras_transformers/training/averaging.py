"""Checkpoint averaging: section 6.1 of "Attention Is All You Need"."""

from typing import Any

import keras
import numpy as np

from keras_transformers.quiet import log
from keras_transformers.training.recipe import TrainingSettings
from keras_transformers.training.schedule import Schedule


class Averaging(keras.callbacks.Callback):
    """After the last step, gives the model the mean of its weights at points near the end."""

    def __init__(self, schedule: Schedule, settings: TrainingSettings) -> None:
        super().__init__()
        self._schedule = schedule
        count, share = settings.average_checkpoints, settings.average_share
        self._due = list(np.linspace(1 - share, 1, count)) if count > 1 else []
        self._means: list[np.ndarray] = []
        self._taken = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        progress = self._schedule.progress
        if not self._due or progress < self._due[0] - 1e-9:
            return
        self._due = [point for point in self._due if point - 1e-9 > progress]
        self._taken += 1
        weights = self.model.trainable_weights
        self._means = self._means or [np.zeros(weight.shape, "float32") for weight in weights]
        for mean, weight in zip(self._means, weights, strict=True):
            mean += (weight.numpy() - mean) / self._taken
        if not self._due:
            for mean, weight in zip(self._means, weights, strict=True):
                weight.assign(mean)
            log.info("Averaged %d checkpoints.", self._taken)
