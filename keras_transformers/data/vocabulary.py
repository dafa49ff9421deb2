"""Text to token ids and back, in TensorFlow ops.

SentencePiece and tensorflow-text are imported on first use, so that image tasks start sooner.
"""

import functools
import io
import json
import os
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.quiet import native_log_hidden
from keras_transformers.schema import Settings
from keras_transformers.storage import read_bytes, user_path

SOURCE_FILE, TARGET_FILE, PIECES_FILE = "source.spm", "target.spm", "pieces.json"
WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"


class SpecialIds(Settings):
    pad: int
    start: int
    end: int
    unknown: int


class Vocabulary:
    """A SentencePiece model, and the ids that a translation model knows its pieces by.

    Get one from `learn` or `from_file`.

    Args:
        model: A serialised SentencePiece model.
        special: Defaults to the model's own. Without a start token, padding serves as one.
        target_model: A second model for the target language, as Marian has. It needs `pieces`.
        pieces: The piece of each id, where the ids are not SentencePiece's own.
        name: What to call it in messages.
    """

    def __init__(
        self,
        model: bytes,
        special: SpecialIds | None = None,
        target_model: bytes | None = None,
        pieces: Sequence[str] | None = None,
        name: object = "The vocabulary",
    ) -> None:
        import tensorflow_text

        self._models = {SOURCE_FILE: model} | ({TARGET_FILE: target_model} if target_model else {})
        with native_log_hidden():
            self._processor, *_ = (_opened(each, name) for each in self._models.values())
        self._pieces = None if pieces is None else list(pieces)
        self.special = special or _own_special_ids(self._processor, name)
        # FastSentencepieceTokenizer silently gives other ids for a BPE model.
        self._tokenizers = [
            tensorflow_text.SentencepieceTokenizer(each, tf.int32 if pieces is None else tf.string)
            for each in self._models.values()
        ]
        self._ids = None
        if pieces is not None:
            entries = tf.lookup.KeyValueTensorInitializer(pieces, tf.range(len(pieces)))
            self._ids = tf.lookup.StaticHashTable(entries, self.special.unknown)

    @classmethod
    def learn(cls, sentences: Iterable[str | bytes], size: int = 8000, kind: str = "bpe") -> Self:
        """Up to `size` "bpe" or "unigram" pieces. Rare characters are spelt as their bytes."""
        import sentencepiece

        model = io.BytesIO()
        try:
            with tempfile.TemporaryDirectory() as folder, native_log_hidden():
                rules = Path(folder, "rules.tsv")
                rules.write_text(_normalization_rules())
                sentencepiece.SentencePieceTrainer.train(
                    normalization_rule_tsv=str(rules),
                    sentence_iterator=iter(sentences),
                    model_writer=model,
                    model_type=kind,
                    vocab_size=size,
                    hard_vocab_limit=False,
                    byte_fallback=True,
                    character_coverage=0.9999,
                    pad_id=0,
                    eos_id=1,
                    unk_id=2,
                    bos_id=3,
                )
        except RuntimeError as error:
            cause = str(error).rpartition("] ")[2].partition(" Increase")[0] or "there is no text."
            raise UserError(
                f"Cannot learn a vocabulary of {size} pieces (data.vocabulary_size): {cause}"
            ) from error
        # The temporary path would tell apart vocabularies that an ensemble can share.
        learnt = _parsed(model.getvalue())
        learnt.normalizer_spec.ClearField("normalization_rule_tsv")
        return cls(learnt.SerializeToString())

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """A SentencePiece model file that has a padding and an end token."""
        return cls(read_bytes(user_path(path)), name=path)

    def files(self) -> dict[str, bytes]:
        pieces = {} if self._pieces is None else {PIECES_FILE: json.dumps(self._pieces).encode()}
        return self._models | pieces

    def identity(self) -> dict[str, bytes]:
        """The `files` without their table of accents, which grows with each Python's Unicode."""
        models = {name: _parsed(model) for name, model in self._models.items()}
        for model in models.values():
            model.normalizer_spec.ClearField("precompiled_charsmap")
        return self.files() | {name: model.SerializeToString() for name, model in models.items()}

    @classmethod
    def from_files(cls, files: dict[str, bytes], special: SpecialIds, name: object) -> Self:
        try:
            pieces = json.loads(files.get(PIECES_FILE, b"null"))
            return cls(files[SOURCE_FILE], special, files.get(TARGET_FILE), pieces, name)
        except (KeyError, json.JSONDecodeError) as error:
            raise UserError(f"The vocabulary of {name} is damaged: {error!r}") from error

    @property
    def resources(self) -> list[Any]:
        """What a SavedModel must hold for `encode` to work."""
        return [*self._tokenizers, *([] if self._ids is None else [self._ids])]

    def __len__(self) -> int:
        return len(self._processor if self._pieces is None else self._pieces)

    def encode(self, text: tf.Tensor, is_target: bool = False) -> tf.RaggedTensor:
        """Strings, (batch,) -> ids, (batch, ragged length), without start or end tokens."""
        tokens = self._tokenizers[-1 if is_target else 0].tokenize(text)
        return tokens if self._ids is None else tokens.with_values(self._ids.lookup(tokens.values))

    def encode_many(self, text: tf.Tensor, is_target: bool = False) -> tf.RaggedTensor:
        """The same, several times as fast for thousands of sentences: each word is encoded once."""
        if not all(map(_keeps_words_apart, self._models.values())):
            return self.encode(text, is_target)
        words = tf.strings.split(text, " ")
        distinct, places = tf.unique(words.values)
        by_word = tf.gather(self.encode(distinct, is_target), places)
        return words.with_values(by_word).merge_dims(1, 2)

    def decode(self, ids: tf.Tensor, lengths: tf.Tensor | None = None) -> tf.Tensor:
        """Ids, (..., room), of which the first `lengths` count -> one line of text each, (...)."""
        nothing = len(self)
        if lengths is not None:
            ids = tf.where(tf.sequence_mask(lengths, tf.shape(ids)[-1]), ids, nothing)
        # A model may have more outputs than its vocabulary has pieces.
        text = tf.strings.reduce_join(tf.gather(self._spellings, tf.minimum(ids, nothing)), -1)
        # Pieces that are single bytes can spell a newline, or half a character.
        text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
        return tf.strings.strip(tf.strings.regex_replace(text, r"[\x00-\x1f]", " "))

    def pieces_of(self, ids: Iterable[int]) -> list[str]:
        """As SentencePiece writes them, with `WORD_START` for a space."""
        pieces = dict(enumerate(self._all_pieces())) | {self.special.end: "<end>"}
        return [pieces.get(id, f"<{id}>") for id in ids]

    def _all_pieces(self) -> list[str]:
        return self._pieces or self._processor.id_to_piece(list(range(len(self))))

    @functools.cached_property
    def _spellings(self) -> tf.Tensor:
        """What each id adds to a text, and one more entry, which adds nothing."""
        own, pieces = self._processor, self._all_pieces()
        is_byte: Callable[[int], bool] = own.is_byte if self._pieces is None else lambda _: False
        spellings = [
            bytes([int(piece[1:-1], 16)]) if is_byte(i) else piece.replace(WORD_START, " ").encode()
            for i, piece in enumerate(pieces)
        ]
        special = set(dict(self.special).values())
        with tf.init_scope():
            return tf.constant(
                [b"" if i in special else s for i, s in enumerate(spellings)] + [b""]
            )


@functools.cache
def _normalization_rules() -> str:
    """Composed accents, and a space for each control character, in SentencePiece's notation.

    Its own default, NFKC, would also turn 10⁶ into 106 and Chinese punctuation into English.
    """
    rules = dict.fromkeys([*map(chr, range(1, 32)), *"\x85\u2028\u2029"], " ")
    for character in filter(unicodedata.decomposition, map(chr, range(sys.maxunicode + 1))):
        composed = unicodedata.normalize("NFC", character)
        rules |= dict.fromkeys((character, unicodedata.normalize("NFD", character)), composed)
    return "".join(
        "\t".join(" ".join(f"{ord(each):X}" for each in side) for side in rule) + "\n"
        for rule in rules.items()
        if rule[0] != rule[1]
    )


def _parsed(model: bytes) -> Any:
    from sentencepiece import sentencepiece_model_pb2 as messages

    return messages.ModelProto.FromString(model)  # type: ignore[attr-defined]


def _keeps_words_apart(model: bytes) -> bool:
    """Whether a sentence's pieces are those of its words, one after another."""
    parsed = _parsed(model)
    spaces = parsed.normalizer_spec
    return (
        all((spaces.add_dummy_prefix, spaces.remove_extra_whitespaces, spaces.escape_whitespaces))
        and not parsed.trainer_spec.treat_whitespace_as_suffix
        and any(each.piece == WORD_START for each in parsed.pieces)
        and not any(WORD_START in each.piece[1:] or " " in each.piece for each in parsed.pieces)
    )


def _opened(model: bytes, name: object) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except RuntimeError as error:
        raise UserError(f"{name} has no valid SentencePiece model: {error}") from error
    return processor


def _own_special_ids(processor: Any, name: object) -> SpecialIds:
    pad, start, end = processor.pad_id(), processor.bos_id(), processor.eos_id()
    if min(pad, end) < 0:
        raise UserError(
            f"{name} needs a padding and an end token: learn it with pad_id and eos_id."
        )
    return SpecialIds(
        pad=pad, start=pad if start < 0 else start, end=end, unknown=processor.unk_id()
    )
