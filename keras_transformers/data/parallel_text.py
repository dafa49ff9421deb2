"""One split of a parallel corpus. It is read from disk in each pass, and never held whole."""

import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import tensorflow as tf

from keras_transformers.data.corpus_files import TwoFiles, find_corpora
from keras_transformers.data.splits import ALIASES, UNSPLIT, choose_split, split_word
from keras_transformers.data.tables import Table
from keras_transformers.errors import UserError, listing

Row = tuple[str, bytes, bytes]
"""A pair's name, its source and its target."""

SHUFFLE_BUFFER = 50_000
# Corpora are often one source after another, so a large one is read at several places at once.
MOST_READERS = 16
# Each is translated at every validation, and this many give a steady BLEU.
MOST_HELD_OUT = 2000
BLOCK = 512


@dataclasses.dataclass(frozen=True)
class ParallelText:
    """The `total` pairs of `files`: only the rows in `kept`, if given, and none in `left_out`."""

    files: TwoFiles | Table
    total: int
    kept: frozenset[int] | None = None
    left_out: frozenset[int] = frozenset()

    @property
    def location(self) -> Path:
        return self.files.path

    def __len__(self) -> int:
        return self.total - len(self.left_out) if self.kept is None else len(self.kept)

    def _uses(self, row: int) -> bool:
        return row not in self.left_out if self.kept is None else row in self.kept

    def example_names(self) -> list[str]:
        return [str(row) for row in range(self.total) if self._uses(row)]

    def only(self, names: Sequence[str]) -> Self:
        rows = (int(name) for name in names if name.isdecimal() and int(name) < self.total)
        return dataclasses.replace(self, kept=frozenset(filter(self._uses, rows)))

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        """(the rest, a seeded `share` of the pairs)."""
        if self.total < 2:
            raise UserError(f"{self.location} has one pair: none is left to validate on.")
        count = min(max(1, round(share * self.total)), self.total - 1, MOST_HELD_OUT)
        held = frozenset(random.Random(seed).sample(range(self.total), count))
        return dataclasses.replace(self, left_out=held), dataclasses.replace(self, kept=held)

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[Row]:
        places = range(start, self.total if stop is None else stop)
        for row, pair in zip(places, self.files.pairs(start), strict=False):
            if self._uses(row):
                yield f"{self.location}:{row + self.files.first_line}", *pair

    def sample(self, count: int) -> Iterator[bytes]:
        """At most `count` sentences of both languages, from all over the corpus."""
        stride = -(-2 * len(self) // count)
        for _, source, target in itertools.islice(self.rows(), 0, None, stride):
            yield from (source, target)

    def _interleaved_rows(self) -> Iterator[Row]:
        readers = min(-(-self.total // SHUFFLE_BUFFER), MOST_READERS)
        edges = [self.total * index // readers for index in range(readers + 1)]
        parts = itertools.starmap(self.rows, itertools.pairwise(edges))
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*parts)))

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, source, target). With a seed, each pass is shuffled anew."""

        def blocks() -> Iterator[tuple[tuple[str | bytes, ...], ...]]:
            rows = self.rows() if shuffle_seed is None else self._interleaved_rows()
            while block := list(itertools.islice(rows, BLOCK)):
                yield tuple(zip(*block, strict=True))

        spec = (tf.TensorSpec([None], tf.string),) * 3
        rows = tf.data.Dataset.from_generator(blocks, output_signature=spec).unbatch()
        return rows if shuffle_seed is None else rows.shuffle(SHUFFLE_BUFFER, shuffle_seed)


def split_names(data: Path, source: str | None, target: str | None) -> list[str]:
    return _as_splits(data, list(find_corpora(data, source, target)))


def _as_splits(data: Path, names: list[str]) -> list[str]:
    """One file, or one corpus whose name is no split's, is data without splits."""
    return names if len(names) > 1 or (data.is_dir() and split_word(names[0])) else [UNSPLIT]


def read_split(
    data: Path, split: str | None, source: str | None, target: str | None
) -> ParallelText:
    corpora = find_corpora(data, source, target)
    name = split if split in corpora else _by_role(data, split, list(corpora))
    files = corpora[name]
    if not (total := files.checked_count()):
        raise UserError(f"{files.path} is empty.")
    return ParallelText(files, total)


def _by_role(data: Path, split: str | None, names: list[str]) -> str:
    chosen = choose_split(split, _as_splits(data, names), data)
    if chosen == UNSPLIT:
        return names[0]
    role = ALIASES[split_word(chosen) or ""]
    alike = sorted(name for name in names if ALIASES.get(split_word(name) or "") == role)
    if len(alike) > 1 and chosen.lower() not in ALIASES:
        raise UserError(
            f"{data} has several {role} splits, {listing(alike)}. Join them, or name one."
        )
    return chosen
