"""A data set of any task and format: its splits, and what each of them offers."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import tensorflow as tf

from keras_transformers.data.graph_errors import file_errors_explained
from keras_transformers.data.problems import Problems
from keras_transformers.data.splits import TRAIN, choose_split, find_split, role_of
from keras_transformers.data.tuning import untuned
from keras_transformers.errors import listing
from keras_transformers.quiet import log


class Examples(Protocol):
    """One split of a data set."""

    @property
    def location(self) -> Path: ...

    def __len__(self) -> int: ...

    def example_names(self) -> list[str]: ...

    def only(self, names: Sequence[str]) -> Self: ...

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]: ...

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, raw input, target)."""

    def checked(self, problems: Problems, thorough: bool) -> Self:
        """Without the examples whose inputs cannot be read, which are noted.

        Unless it is `thorough`, a large split may be checked only as far as is quick.
        """

    def digest(self) -> int:
        """Changes when examples are added, removed or labelled anew."""

    def packed(self) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
        """What holds for the whole split, as JSON; and each example's features."""


def some_of(examples: Examples, count: int) -> list[tuple[str, bytes, Any]]:
    """A seeded choice: each one's name, raw input and target."""
    chosen = untuned(examples.stream(shuffle_seed=0).take(count)).as_numpy_iterator()
    with file_errors_explained():
        return [(name.decode(errors="replace"), raw, target) for name, raw, target in chosen]


@dataclasses.dataclass(frozen=True)
class DataSet:
    """`splits` has a function that reads each split, and notes in `problems` what it leaves out."""

    location: Path
    splits: Mapping[str, Callable[[], Examples]]
    problems: Problems

    def has(self, split: str) -> bool:
        return find_split(split, self.splits) is not None

    def choose(self, split: str | None) -> str:
        """The data set's own name for a split. None means the one to evaluate on."""
        chosen = choose_split(split, self.splits, self.location)
        alike = [x for x in self.splits if (role_of(x) or TRAIN) == (role_of(chosen) or TRAIN)]
        if others := [name or "what is in no split" for name in alike if name != chosen]:
            log.warning("%s: reading %s, without %s.", self.location, chosen, listing(others))
        return chosen

    def read(self, split: str | None, skip_bad: bool = False) -> Any:
        with self.problems.reported(skip_bad):
            return self.splits[self.choose(split)]()

    def read_checked(self, names: Sequence[str], skip_bad: bool) -> list[Any]:
        """The splits of these exact names, with every input checked, and one report for all."""
        with self.problems.reported(skip_bad):
            return [self.splits[name]().checked(self.problems, thorough=skip_bad) for name in names]
