"""Top-1 and top-5 accuracy."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_transformers.tasks.task import Arrays


class TopKAccuracy:
    """With `labels`, the result also has each class's top-1."""

    def __init__(self, class_ids: Sequence[int], labels: Sequence[str] | None = None) -> None:
        self._class_ids, self._labels = np.asarray(class_ids), labels
        self._firsts: dict[int, list[bool]] = collections.defaultdict(list)
        self._among_five = 0

    def update(self, targets: np.ndarray, served: Arrays) -> None:
        """`targets` are class indices, (batch,) or (batch, 1), or shares, (batch, classes)."""
        targets = targets.reshape(len(targets), -1)
        indices = targets[:, 0].astype(int) if targets.shape[1] == 1 else targets.argmax(axis=1)
        hits = served["class_ids"][:, :5] == self._class_ids[indices][:, None]
        self._among_five += int(hits.sum())
        for index, is_first in zip(indices.tolist(), hits[:, 0].tolist(), strict=True):
            self._firsts[index].append(is_first)

    def result(self) -> dict[str, Any]:
        firsts = [hit for hits in self._firsts.values() for hit in hits]
        scores = {"top1": statistics.fmean(firsts), "top5": self._among_five / len(firsts)}
        if self._labels is None:
            return scores
        by_class = {self._labels[at]: statistics.fmean(x) for at, x in sorted(self._firsts.items())}
        return {**scores, "top1_by_class": by_class}
