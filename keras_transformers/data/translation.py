"""Sentence pairs to batches that are counted in tokens, grouped by length, and of few shapes."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformers.data.graph_errors import in_python
from keras_transformers.data.parallel_text import ParallelText
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.data.token_file import TokenFile
from keras_transformers.data.tuning import untuned
from keras_transformers.data.vocabulary import Vocabulary
from keras_transformers.errors import UserError
from keras_transformers.quiet import log

# Each is at most a third above the last, so that little of a batch is padding.
PADDED_LENGTHS = (8, 12, *(n << shift for shift in range(10) for n in (16, 20, 24)))
MOST_UNKNOWN = 0.01


@dataclasses.dataclass(frozen=True)
class TextEncoding:
    """Sources begin with `prefix`; both sides end with the end token, within `max_length`."""

    vocabulary: Vocabulary
    prefix: Sequence[int]
    max_length: int

    def framed(
        self, pieces: tf.RaggedTensor, is_target: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Sentences' pieces -> padded ids, (batch, length), and their counts. Blank text has none.

        Ids past `max_length` are dropped, and still counted.
        """
        special, prefix = self.vocabulary.special, () if is_target else self.prefix
        counts = tf.cast(pieces.row_lengths(), tf.int32)
        counts = tf.where(counts > 0, len(prefix) + counts + 1, 0)
        before = tf.tile(tf.constant([prefix], tf.int32), [tf.size(counts), 1])
        room = tf.minimum(pieces.bounding_shape(1), self.max_length)
        ids = tf.concat([before, pieces.to_tensor(shape=tf.stack([pieces.nrows(), room]))], axis=1)
        ids = tf.pad(ids, [[0, 0], [0, 1]])[:, : self.max_length]
        left = counts[:, None] - tf.range(tf.shape(ids)[1])
        return tf.where(left > 1, ids, tf.where(left == 1, special.end, special.pad)), counts


class TokenBatches:
    """((source ids, target ids), next ids), each (pairs, length) with about `tokens` entries.

    Pairs with a blank side, or one that is too long, are counted and left out.
    """

    def __init__(self, pairs: ParallelText, encoding: TextEncoding, tokens: int) -> None:
        self._encoding, self._tokens = encoding, tokens
        self._file = _encoded(pairs, encoding)
        counts = np.bincount(self._file.lengths, minlength=encoding.max_length + 1)
        self._buckets = self._choose_buckets(counts)

    def _rows(self, length: int) -> int:
        return max(self._tokens // length, 1)

    def _choose_buckets(self, counts: np.ndarray) -> dict[int, int]:
        """Each padded length and its number of pairs. Rare lengths share the longest's."""
        limit = self._encoding.max_length
        edges = [0, *(length for length in PADDED_LENGTHS if length < limit), limit]
        buckets: dict[int, int] = {}
        for shorter, length in reversed(list(itertools.pairwise(edges))):
            last = min(buckets, default=None)
            if count := int(counts[shorter + 1 : length + 1].sum()):
                is_rare = count < self._rows(length)
                into = last if is_rare and last and buckets[last] < self._rows(last) else length
                buckets[into] = buckets.get(into, 0) + count
        return dict(sorted(buckets.items()))

    def planned(self, seed: int | None) -> PlannedBatches:
        """With a seed, each pass is shuffled anew."""
        special, lengths = self._encoding.vocabulary.special, list(self._buckets)
        groups = np.searchsorted(lengths, self._file.lengths).astype("int8")

        def draw(random: np.random.Generator) -> np.ndarray:
            rows = np.arange(len(groups), dtype="int32")
            if seed is not None:
                random.shuffle(rows)
            return np.stack([groups[rows], rows], axis=1)

        def read(table: np.ndarray, count: int) -> np.ndarray:
            return self._file.read(table[:count, 1], lengths[table[0, 0]], special.pad)

        def load(table: tf.Tensor, count: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
            ids = tf.ensure_shape(in_python(read, [table, count], tf.int32), (None, 2, None))
            source, target = tf.unstack(ids, axis=1)
            return (source, shifted_right(target, special.start)), target

        sizes = [min(self._rows(length), count) for length, count in self._buckets.items()]
        count = sum(-(-count // self._rows(length)) for length, count in self._buckets.items())
        return PlannedBatches(draw, sizes, lambda tables: tables.map(load), seed or 0, count, count)


def _encoded(pairs: ParallelText, encoding: TextEncoding) -> TokenFile:
    """The pairs that can be used."""
    limit, special = encoding.max_length, encoding.vocabulary.special

    def encode(*sides: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        framed = [
            encoding.framed(encoding.vocabulary.encode_many(side, is_target), is_target)
            for side, is_target in zip(sides, (False, True), strict=True)
        ]
        ids, lengths = zip(*framed, strict=True)
        room = tf.maximum(*(tf.shape(side)[1] for side in ids))
        padded = [
            tf.pad(side, [[0, 0], [0, room - tf.shape(side)[1]]], constant_values=special.pad)
            for side in ids
        ]
        return tf.stack(padded, axis=1), tf.stack(lengths, axis=1)

    file = TokenFile(len(pairs), len(encoding.vocabulary))
    blank = too_long = tokens = unknown = 0
    blocks = untuned(pairs.blocks().map(encode, tf.data.AUTOTUNE))
    for ids, lengths in blocks.as_numpy_iterator():
        is_blank, is_long = lengths.min(axis=1) == 0, lengths.max(axis=1) > limit
        blank, too_long = blank + is_blank.sum(), too_long + (is_long & ~is_blank).sum()
        tokens += (ids[:, 1] != special.pad).sum()
        unknown += (ids[:, 1] == special.unknown).sum()
        file.append(ids[~(is_blank | is_long)], lengths[~(is_blank | is_long)])
    unusable = f"{blank} pair(s) with a blank side and {too_long} of over {limit} tokens"
    if blank + too_long == len(pairs):
        raise UserError(f"The pairs taken from {pairs.location} are unusable: {unusable}.")
    if blank or too_long:
        log.warning("%s: left out %s.", pairs.location, unusable)
    _check_coverage(pairs.location, unknown / tokens)
    return file


def _check_coverage(location: object, unknown_share: float) -> None:
    message = (
        f"{location}: the model's vocabulary lacks the characters of {unknown_share:.2%} of the "
        "target tokens, so it can never write them."
    )
    if unknown_share > MOST_UNKNOWN:
        raise UserError(f"{message} Start from a model for this language, or from a preset.")
    if unknown_share:
        log.warning(message)


def shifted_right(ids: tf.Tensor, start_id: int) -> tf.Tensor:
    """What the decoder is fed in order to predict `ids`, (batch, length)."""
    return tf.pad(ids[:, :-1], [[0, 0], [1, 0]], constant_values=start_id)
