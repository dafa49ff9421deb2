"""What every reader gives: an index in memory, and content that is read as it is needed."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf

from keras_transformers.errors import UserError

Reader = Callable[[np.ndarray, int | None], tf.data.Dataset]
"""(rows, shuffle seed or None) -> a data set of (row, name for messages, encoded image)."""


@dataclasses.dataclass(frozen=True)
class LabelledImages:
    """One split of a classification data set.

    Attributes:
        location: Where it was read from.
        class_names: The classes that `labels` index.
        class_ids: The data set's own number for each class, if it has such numbers.
        names: Each example's name, relative to `location`.
        labels: Each example's class, (examples,).
        rows: The examples in use, as indices into `names` and `labels`.
    """

    location: Path
    class_names: Sequence[str]
    class_ids: Sequence[int] | None
    names: Sequence[str]
    labels: np.ndarray
    rows: np.ndarray
    reader: Reader

    def __len__(self) -> int:
        return len(self.rows)

    def example_names(self) -> list[str]:
        return [self.names[row] for row in self.rows]

    def only(self, names: Sequence[str]) -> Self:
        wanted = set(names)
        is_wanted = np.array([name in wanted for name in self.example_names()], bool)
        return dataclasses.replace(self, rows=self.rows[is_wanted])

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        """(the rest, a seeded `share` of each class). Each class keeps an example to train on."""
        random, chosen = np.random.default_rng(seed), []
        labels = self.labels[self.rows]
        for label in np.unique(labels):
            members = random.permutation(self.rows[labels == label])
            chosen.append(members[: min(max(1, round(share * len(members))), len(members) - 1)])
        held = np.sort(np.concatenate(chosen))
        if not len(held):
            raise UserError(f"{self.location} has one image a class: none is left to validate on.")
        rest = np.setdiff1d(self.rows, held)
        return dataclasses.replace(self, rows=rest), dataclasses.replace(self, rows=held)

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, encoded image, label). With a seed, each pass is shuffled anew."""
        labels = tf.constant(self.labels, tf.int32)
        content = self.reader(self.rows, shuffle_seed)
        content = content.apply(tf.data.experimental.assert_cardinality(len(self)))
        return content.map(lambda row, name, encoded: (name, encoded, labels[row]))
