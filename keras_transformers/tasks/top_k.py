"""Top-1 and top-5 accuracy."""

from collections.abc import Sequence

import numpy as np

from keras_transformers.tasks.task import Arrays


class TopKAccuracy:
    def __init__(self, class_ids: Sequence[int]) -> None:
        self._class_ids = np.asarray(class_ids)
        self._first = self._among_five = self._count = 0

    def update(self, targets: np.ndarray, served: Arrays) -> None:
        """`targets` are class indices, (batch,) or (batch, 1), or shares, (batch, classes)."""
        targets = targets.reshape(len(targets), -1)
        indices = targets[:, 0].astype(int) if targets.shape[1] == 1 else targets.argmax(axis=1)
        hits = served["class_ids"][:, :5] == self._class_ids[indices][:, None]
        self._first += int(hits[:, 0].sum())
        self._among_five += int(hits.sum())
        self._count += len(hits)

    def result(self) -> dict[str, float]:
        return {"top1": self._first / self._count, "top5": self._among_five / self._count}
