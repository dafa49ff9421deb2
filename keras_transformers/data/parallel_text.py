"""One split of a parallel corpus, which is never held in memory whole."""

import dataclasses
import functools
import itertools
import os
import random
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_transformers.data import packing
from keras_transformers.data.corpus_files import Shards, TwoFiles, find_corpora
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.lines import Faults
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.data.splits import ALIASES, UNSPLIT, choose_split, role_of, split_word
from keras_transformers.data.tables import Table, columns_by_name
from keras_transformers.errors import UserError, listing
from keras_transformers.schema import Record

type Languages = tuple[str | None, str | None]
"""The source and the target."""

SIDES = ("source", "target")
SHUFFLE_BUFFER = 50_000
# Each is translated at every validation, and this many give a steady BLEU.
MOST_HELD_OUT = 2000
# Large enough that most of its words recur.
BLOCK = 16_384


@dataclasses.dataclass(frozen=True)
class ParallelText:
    """The `total` pairs of `files`: only the rows in `kept`, if given, and none in `left_out`."""

    files: TwoFiles | Table | Shards
    languages: Languages
    total: int
    kept: frozenset[int] | None = None
    left_out: frozenset[int] = frozenset()

    @classmethod
    def read(
        cls, files: TwoFiles | Table | Shards, languages: Languages, problems: Problems
    ) -> Self:
        faults: Faults = {}
        try:
            total = files.checked_count(faults)
        finally:
            # If the files' lengths differ, these may be why.
            for fault in faults.values():
                problems.note(Kind.BAD_LINE, fault)
        if total == len(faults):
            raise UserError(f"{files.path} {'has no usable line' if total else 'is empty'}.")
        return cls(files, languages, total, left_out=frozenset(faults))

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
        if len(self) < 2:
            raise UserError(f"{self.location} has one pair: none is left to validate on.")
        count = min(max(1, round(share * len(self))), len(self) - 1, MOST_HELD_OUT)
        drawn = random.Random(seed).sample(range(self.total), count + len(self.left_out))
        held = frozenset([*filter(self._uses, drawn)][:count])
        rest = dataclasses.replace(self, left_out=self.left_out | held)
        return rest, dataclasses.replace(self, kept=held)

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        return itertools.compress(self.files.pairs(), map(self._uses, range(self.total)))

    def sample(self, count: int) -> Iterator[bytes]:
        """At most `count` sentences of both languages, from all over the corpus."""
        stride = -(-2 * len(self) // count)
        return itertools.chain.from_iterable(itertools.islice(self.pairs(), 0, None, stride))

    def blocks(self) -> tf.data.Dataset:
        """One pass over (sources, targets), each (pairs,)."""

        def blocks() -> Iterator[tuple[np.ndarray, ...]]:
            pairs = self.pairs()
            while block := list(itertools.islice(pairs, BLOCK)):
                yield tuple(np.array(block, object).T)

        spec = (tf.TensorSpec([None], tf.string),) * 2
        return tf.data.Dataset.from_generator(blocks, output_signature=spec)

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, source, target)."""
        lines = [row + self.files.first_line for row in range(self.total) if self._uses(row)]
        prefix = os.fsencode(f"{self.location}:")
        rows = tf.data.Dataset.zip(
            tf.data.Dataset.from_tensor_slices(np.array(lines)), self.blocks().unbatch()
        )
        rows = rows.map(lambda line, pair: (prefix + tf.as_string(line), *pair))
        return rows if shuffle_seed is None else rows.shuffle(SHUFFLE_BUFFER, shuffle_seed)

    def checked(self, problems: Problems, thorough: bool) -> Self:
        """Every line was, when it was counted."""
        return self

    def digest(self) -> int:
        digest = 0
        for source, target in self.pairs():
            digest = zlib.crc32(target, zlib.crc32(source, digest + 1))
        return digest

    def packed(self) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
        features = (dict(zip(SIDES, pair, strict=True)) for pair in self.pairs())
        header = dict(zip(SIDES, self.languages, strict=True))
        is_bare = isinstance(self.files, Table) and self.files.first_line == 1
        return header | {"table": self.location.name if is_bare else None}, features


class _Packed(Record):
    source: str | None
    target: str | None
    table: str | None
    """The name of a TSV, which may tell the languages if they were not given."""


def _unpack(
    languages: Languages, folder: Path, header: dict[str, Any], shards: list[Path]
) -> ParallelText:
    """The pairs serve both directions."""
    packed = _Packed.parse(header, folder)
    stored = [packed.source, packed.target]
    orders = [(0, 1), (1, 0)]
    if packed.table and not all(stored):
        orders = [columns_by_name(folder / packed.table, [x.lower() for x in languages if x])]
    for first, second in orders:
        own = stored[first], stored[second]
        if all(
            not a or not b or a.lower() == b.lower() for a, b in zip(languages, own, strict=True)
        ):
            files = Shards(shards[0], shards, (SIDES[first], SIDES[second]))
            return ParallelText.read(
                files, (own[0] or languages[0], own[1] or languages[1]), Problems(folder)
            )
    raise UserError(f"{folder} holds {listing(stored)}; wanted are {listing(languages)}.")


@dataclasses.dataclass(frozen=True)
class _Corpora(DataSet):
    """`only_name` is that of the one corpus of data without splits."""

    only_name: str | None = None

    def choose(self, split: str | None) -> str:
        if split is not None and split in (*self.splits, self.only_name):
            return split if split in self.splits else UNSPLIT
        chosen = choose_split(split, self.splits, self.location)
        alike = sorted(name for name in self.splits if role_of(name) == role_of(chosen))
        if len(alike) > 1 and chosen.lower() not in ALIASES:
            raise UserError(
                f"{self.location} has several {role_of(chosen)} splits, {listing(alike)}. "
                "Join them, or name one."
            )
        return chosen


def open_data(data: Path, source: str | None, target: str | None) -> DataSet:
    languages, problems = (source, target), Problems(data)
    if packed := packing.find_splits(data, "translation", functools.partial(_unpack, languages)):
        return _Corpora(data, packed, problems)
    splits = {
        name: functools.partial(ParallelText.read, files, languages, problems)
        for name, files in find_corpora(data, source, target).items()
    }
    first, *others = splits
    if others or (data.is_dir() and split_word(first)):
        return _Corpora(data, splits, problems)
    # One file, or one corpus whose name is no split's, is data without splits.
    return _Corpora(data, {UNSPLIT: splits[first]}, problems, first)
