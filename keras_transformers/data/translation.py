"""Sentence pairs to batches that are counted in tokens, grouped by length, and of few shapes."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformers.data.parallel_text import BLOCK, ParallelText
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

    def encode(self, text: tf.Tensor, is_target: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """(batch,) -> padded ids, (batch, length), and their counts. Blank text has no ids."""
        special, prefix = self.vocabulary.special, () if is_target else self.prefix
        pieces = self.vocabulary.encode(text, is_target)
        counts = tf.cast(pieces.row_lengths(), tf.int32)
        counts = tf.where(counts > 0, len(prefix) + counts + 1, 0)
        before = tf.tile(tf.constant([prefix], tf.int32), [tf.size(text), 1])
        ids = tf.pad(tf.concat([before, pieces.to_tensor()], axis=1), [[0, 0], [0, 1]])
        left = counts[:, None] - tf.range(tf.shape(ids)[1])
        return tf.where(left > 1, ids, tf.where(left == 1, special.end, special.pad)), counts


class TokenBatches:
    """((source ids, target ids), next ids), each (pairs, length) with about `tokens` entries.

    Pairs with a blank side, or one that is too long, are counted and left out.
    """

    def __init__(self, pairs: ParallelText, encoding: TextEncoding, tokens: int) -> None:
        self._pairs, self._encoding, self._tokens = pairs, encoding, tokens
        self._buckets = self._choose_buckets(self._count_lengths())

    def __len__(self) -> int:
        """Batches in one pass."""
        return sum(-(-count // self._rows(length)) for length, count in self._buckets.items())

    def _rows(self, length: int) -> int:
        return max(self._tokens // length, 1)

    def _encoded(self, seed: int | None) -> tf.data.Dataset:
        """Blocks of (source ids, target ids, the longer side's length or 0 if one is blank)."""

        def encode(_: tf.Tensor, source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, ...]:
            source_ids, sources = self._encoding.encode(source)
            target_ids, targets = self._encoding.encode(target, is_target=True)
            lengths = tf.where(tf.minimum(sources, targets) > 0, tf.maximum(sources, targets), 0)
            limit = self._encoding.max_length
            return source_ids[:, :limit], target_ids[:, :limit], tf.minimum(lengths, limit + 1)

        return self._pairs.stream(seed).batch(BLOCK).map(encode)

    def _count_lengths(self) -> np.ndarray:
        """The number of usable pairs of each length."""
        limit, location = self._encoding.max_length, self._pairs.location
        counts = np.zeros(limit + 2, int)
        special, tokens, unknown = self._encoding.vocabulary.special, 0, 0
        for _, target, lengths in self._encoded(None).as_numpy_iterator():
            tokens += int((target != special.pad).sum())
            unknown += int((target == special.unknown).sum())
            counts += np.bincount(lengths, minlength=limit + 2)
        unusable = f"{counts[0]} pair(s) with a blank side and {counts[-1]} of over {limit} tokens"
        if not counts[1:-1].any():
            raise UserError(f"The pairs taken from {location} are unusable: {unusable}.")
        if counts[0] or counts[-1]:
            log.warning("%s: left out %s.", location, unusable)
        _check_coverage(location, unknown / tokens)
        counts[0] = 0
        return counts[:-1]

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

    def dataset(self, seed: int | None, repeat: bool = False) -> tf.data.Dataset:
        """With a seed, each pass is shuffled anew. With `repeat`, every batch is full."""
        special, lengths = self._encoding.vocabulary.special, list(self._buckets)
        pairs = self._encoded(seed).unbatch()
        pairs = pairs.filter(lambda _, __, length: (length > 0) & (length <= lengths[-1]))
        pairs = pairs.map(lambda source, target, length: (source[:length], target[:length], length))
        batches = (pairs.repeat() if repeat else pairs).bucket_by_sequence_length(
            lambda _, __, length: length,
            bucket_boundaries=[length + 1 for length in lengths],
            bucket_batch_sizes=[*(min(self._rows(n), self._buckets[n]) for n in lengths), 1],
            padding_values=special.pad,
            pad_to_bucket_boundary=True,
        )
        if not repeat:
            batches = batches.apply(tf.data.experimental.assert_cardinality(len(self)))
        return batches.map(
            lambda source, target, _: ((source, shifted_right(target, special.start)), target)
        ).prefetch(2)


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
