"""Translation: from raw inputs to results."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import pydantic
import tensorflow as tf

from keras_transformers.data.inputs import Input
from keras_transformers.data.text_inputs import sample_sentences, text_inputs
from keras_transformers.data.translation import TextEncoding, shifted_right
from keras_transformers.data.vocabulary import SpecialIds, Vocabulary
from keras_transformers.errors import UserError
from keras_transformers.layers.base import given
from keras_transformers.limits import LONGEST_LINE
from keras_transformers.models import BeamSearch, Ensemble
from keras_transformers.quiet import log
from keras_transformers.schema import Settings
from keras_transformers.storage import exists, user_path
from keras_transformers.tasks import languages, search_litert
from keras_transformers.tasks.languages import Direction
from keras_transformers.tasks.search_graph import search_in_graph
from keras_transformers.tasks.task import Arrays, Chunk, Signatures, Task, Tensors

# In a batch that is served: enough for efficient matrix products, and a cache of modest size.
HYPOTHESES_A_BATCH = 256
SOURCE_BYTES_A_BATCH = 40_000


class Decoding(Settings):
    """`BeamSearch` describes these."""

    beam_size: int = pydantic.Field(default=4, ge=1, le=HYPOTHESES_A_BATCH)
    n_best: pydantic.PositiveInt = 1
    length_penalty: pydantic.NonNegativeFloat = 0.6
    extra_length: pydantic.NonNegativeInt = 50
    max_length: int = pydantic.Field(default=256, ge=2)

    @pydantic.model_validator(mode="after")
    def _beam_holds_the_best(self) -> Self:
        if self.n_best > self.beam_size:
            raise ValueError(f"the {self.n_best} best need a beam that wide, not {self.beam_size}.")
        return self


class _Description(Settings):
    directions: list[Direction] = pydantic.Field(min_length=1)
    decoding: Decoding
    special_ids: SpecialIds


class TranslationServing(Task):
    """The half of `Translation` that predicts and exports. That class lists the arguments."""

    kind = "translation"
    input_name = "text"
    main_score = "bleu"
    default_max_drop = 0.5
    read_ahead = 4096
    keeps_lines_aligned = True

    def __init__(
        self,
        model: keras.Model | None,
        vocabulary: Vocabulary,
        source: str | None = None,
        target: str | None = None,
        *,
        directions: Sequence[Direction] = (),
        **decoding: Any,
    ) -> None:
        super().__init__(model)
        self.vocabulary = vocabulary
        self.directions = list(directions) or [Direction(source=source, target=target)]
        own_limit = given(max_length=getattr(model, "max_length", None))
        self.decoding = Decoding.parse(own_limit | decoding, "Translation")
        if model is not None:
            self._check_model()

    def _check_model(self) -> None:
        pad, size = self.vocabulary.special.pad, getattr(self.model, "vocabulary_size", None)
        if getattr(self.model, "pad_id", pad) != pad:
            raise UserError(f"The model's pad_id must be the vocabulary's, {pad}.")
        if self.decoding.max_length > getattr(self.model, "max_length", sys.maxsize):
            raise UserError(f"The model takes at most {self.model.max_length} tokens.")
        size = size or self._try_model()
        if size < len(self.vocabulary):
            raise UserError(f"The model has {size} outputs for {len(self.vocabulary)} pieces.")

    def _try_model(self) -> int:
        """Checks what the search relies on in a model of the user's own, and counts its outputs."""
        pad, end = self.vocabulary.special.pad, self.vocabulary.special.end
        ids, padded = tf.constant([[end, end]]), tf.constant([[end, end, pad, pad]])
        longer = tf.constant([[end, end, len(self.vocabulary) - 1]])
        try:
            plain, *others = (
                self.model(pair, training=False)
                for pair in ((ids, ids), (padded, ids), (ids, longer))
            )
        except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
            raise UserError(
                f"The model must take (source ids, target ids) of any length: {error}"
            ) from error
        if getattr(plain, "shape", ())[:-1] != (1, 2) or hasattr(plain, "_keras_logits"):
            raise UserError("The model must give logits, (batch, target length, vocabulary).")
        expected = np.asarray(plain, "float32")
        rounding = (1e-3 if plain.dtype == tf.float32 else 3e-2) * np.abs(expected).max()
        causes = (f"padding (id {pad}) in the source", "later target tokens")
        for logits, cause in zip(others, causes, strict=True):
            if np.abs(np.asarray(logits[:, :2], "float32") - expected).max() > rounding:
                raise UserError(f"The model's logits depend on {cause}, which it must mask.")
        return plain.shape[-1]

    @property
    def direction(self) -> Direction:
        self.check_can_predict()
        return self.directions[0]

    @property
    def encoding(self) -> TextEncoding:
        return TextEncoding(self.vocabulary, self.direction.prefix, self.decoding.max_length)

    @property
    def search(self) -> BeamSearch:
        special = self.vocabulary.special
        ids = {"start_id": special.start, "end_id": special.end, "pad_id": special.pad}
        return BeamSearch(self.model, **self.decoding.model_dump(exclude={"n_best"}), **ids)

    def configured(self, **options: Any) -> Self:
        source, target = options.pop("source", None), options.pop("target", None)
        if not (directions := languages.matching(self.directions, source, target)):
            wanted = Direction(source=source, target=target)
            raise languages.refusal(self.directions, f", and not {wanted}.")
        decoding = dict(self.decoding) | options
        if "beam_size" not in options and isinstance(decoding["n_best"], int):
            decoding["beam_size"] = min(
                max(self.decoding.beam_size, decoding["n_best"]), HYPOTHESES_A_BATCH
            )
        changed = self._with(directions=directions, decoding=Decoding.parse(decoding, "Decoding"))
        if self.model is not None and "max_length" in options:
            changed._check_model()
        return changed

    def with_ensemble(self, others: Mapping[str, Task]) -> Self:
        members, limit = [self.model], self.decoding.max_length
        for name, other in others.items():
            if not isinstance(other, TranslationServing):
                raise UserError(f"{name} is for {other.kind}, and an ensemble for translation.")
            if other.vocabulary.identity() != self.vocabulary.identity():
                raise UserError(f"{name} has another vocabulary than the first of the ensemble.")
            if other.directions != self.directions:
                raise UserError(
                    f"{name} translates other languages than the first of the ensemble."
                )
            members.append(other.model)
            limit = min(limit, other.decoding.max_length)
        return self._with(model=Ensemble(members)).configured(max_length=limit)

    def describe(self) -> dict[str, Any]:
        description = _Description(
            directions=self.directions, decoding=self.decoding, special_ids=self.vocabulary.special
        )
        return {"kind": self.kind, **description.model_dump(mode="json")}

    def files(self) -> dict[str, bytes]:
        return self.vocabulary.files()

    def identity(self) -> object:
        return self.describe(), self.vocabulary.identity()

    def resources(self) -> list[Any]:
        return self.vocabulary.resources

    @classmethod
    def from_description(
        cls,
        description: dict[str, Any],
        files: dict[str, bytes],
        source: object,
        model: keras.Model | None,
    ) -> Self:
        stored = _Description.parse(description, source)
        vocabulary = Vocabulary.from_files(files, stored.special_ids, source)
        return cls(model, vocabulary, directions=stored.directions, **dict(stored.decoding))

    @property
    def unreadable(self) -> str:
        return (
            f"is longer than the {self.decoding.max_length} tokens that the model takes. "
            "Put each sentence on a line of its own."
        )

    def check_can_predict(self) -> None:
        if len(self.directions) > 1:
            raise languages.refusal(self.directions, ". Choose with --source and --target.")

    def check_compiles(self) -> None:
        # The search's state grows, and loses the sentences that are done.
        raise UserError("--xla does not apply to translation.")

    def input_specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        return {"source_ids": tf.TensorSpec((batch_size, None), tf.int32, name="source_ids")}

    def fixed_specs(self) -> dict[str, tf.TensorSpec]:
        shape = (None, self.decoding.max_length)
        return {"source_ids": tf.TensorSpec(shape, tf.int32, name="source_ids")}

    def preprocess(self, raw: tf.Tensor) -> Tensors:
        """Sentences, (batch,) -> padded `source_ids`, (batch, length)."""

        def within(sizes: tf.Tensor, limit: int) -> Any:
            fits = tf.Assert(tf.reduce_all(sizes <= limit), [f"An input {self.unreadable}"])
            return tf.control_dependencies([fits])

        with within(tf.strings.length(raw), LONGEST_LINE):
            ids, counts = self.encoding.framed(self.vocabulary.encode(tf.identity(raw)))
        with within(counts, self.decoding.max_length):
            return {"source_ids": tf.identity(ids)}

    def network(self, inputs: Tensors) -> Tensors:
        """`source_ids` -> `target_ids`, (batch, n_best, room), their `lengths` and `scores`."""
        return search_in_graph(self.search, inputs["source_ids"], self.decoding.n_best)

    def postprocess(self, outputs: Tensors) -> Tensors:
        """-> `text`, `score` and `truncated`, each (batch,); and for the n best, (batch, n)."""
        ids, lengths = outputs["target_ids"], outputs["lengths"]
        last = tf.gather(ids, tf.maximum(lengths - 1, 0), batch_dims=2)
        ranked = {
            "text": self.vocabulary.decode(ids, lengths),
            "score": outputs["scores"],
            "truncated": (lengths > 0) & (last != self.vocabulary.special.end),
        }
        served = {name: values[:, 0] for name, values in ranked.items()}
        if self.decoding.n_best > 1:
            served |= {f"n_best_{name}": values for name, values in ranked.items()}
        return served

    def litert_signatures(self, batch_size: int, device: str | None) -> dict[str, Any]:
        return search_litert.signatures(self.search, batch_size, device)

    def litert_chunks(self, signatures: Signatures, inputs: Arrays) -> list[Chunk]:
        counts = (inputs["source_ids"] != self.vocabulary.special.pad).sum(axis=1)
        return search_litert.chunks(signatures, counts)

    def run_litert(self, signatures: Signatures, inputs: Arrays) -> Arrays:
        source_ids = inputs["source_ids"]
        return search_litert.run(signatures, self.search, source_ids, self.decoding.n_best)

    def litert_takes(self, other: Self) -> bool:
        narrowed = {"beam_size": min(self.decoding.beam_size, other.decoding.beam_size)}
        return other.decoding == self.decoding.model_copy(
            update=narrowed | {"n_best": other.decoding.n_best}
        )

    def inputs(self, inputs: Any) -> Iterator[Input]:
        return text_inputs(inputs)

    def command_line_inputs(self, names: Sequence[str], texts: Sequence[str]) -> list[Any]:
        for name in names:
            if name != "-" and not exists(user_path(name)):
                raise UserError(f"{name} does not exist. Give a sentence itself with --text.")
        files = [sys.stdin.buffer if name == "-" else user_path(name) for name in names]
        return [*files, *(io.BytesIO(os.fsencode(text) or b"\n") for text in texts)]

    def litert_batches(self, raw: Sequence[bytes]) -> Iterator[list[int]]:
        # Only a chunk has a cache, and the workers wait for each other at the end of a batch.
        return self.serving_batches(raw, scale=16)

    def serving_batches(self, raw: Sequence[bytes], scale: int = 1) -> Iterator[list[int]]:
        """Longest first, so that a batch has little padding and finishes together."""
        order = sorted(range(len(raw)), key=lambda index: -len(raw[index]))
        while order:
            by_size = SOURCE_BYTES_A_BATCH // (len(raw[order[0]]) + 1)
            count = max(scale * min(HYPOTHESES_A_BATCH, by_size) // self.decoding.beam_size, 1)
            yield order[:count]
            order = order[count:]

    def sample_inputs(self, count: int) -> list[bytes]:
        # A piece spells a byte at least; one more may start the text, and one ends it.
        room = max(self.decoding.max_length - len(self.direction.prefix) - 2, 0)
        return [sentence.encode()[:room] for sentence in sample_sentences(count)]

    def result(
        self, name: str, raw: bytes, served: Arrays, threshold: float | None
    ) -> dict[str, Any]:
        if threshold is not None:
            raise UserError("A threshold does not apply to translation.")

        def entry(text: Any, score: Any, truncated: Any) -> dict[str, Any]:
            return {"text": text.decode(), "score": float(score), "truncated": bool(truncated)}

        fields = ("text", "score", "truncated")
        result = {"input": raw.decode(), **entry(*(served[field] for field in fields))}
        if self.decoding.n_best > 1:
            ranked = zip(*(served[f"n_best_{field}"] for field in fields), strict=True)
            result["n_best"] = [entry(*values) for values in ranked]
        if result["truncated"]:
            log.warning("%s: the translation hit the length limit and is cut off.", name)
        return result

    def format_result(self, result: dict[str, Any]) -> str:
        ranked = (f"{each['score']:.4f}\t{each['text']}" for each in result.get("n_best", ()))
        return "\t".join(ranked) or result["text"]

    def format_target(self, target: bytes) -> str:
        return target.decode()

    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        """In log probability a token, of the translations that were found.

        Rounding may send a search down another path, so the paths themselves are not compared.
        """
        lengths = outputs["lengths"][:, 0]
        ids = tf.constant(outputs["target_ids"][:, 0, : max(lengths.max(), 1)])
        target_ids = shifted_right(ids, self.vocabulary.special.start)
        logits = self.forward(self.as_inputs((inputs["source_ids"], target_ids)))["logits"]
        by_token = tf.gather(tf.nn.log_softmax(logits), ids, batch_dims=2).numpy()
        expected = by_token.sum(axis=1, where=np.arange(ids.shape[1]) < lengths[:, None])
        found = outputs["scores"][:, 0] * self.search.penalty(lengths)
        return float(np.abs(found - expected).sum() / max(lengths.sum(), 1))

    def as_inputs(self, model_input: Any) -> Tensors:
        source_ids, target_ids = model_input
        return {"source_ids": source_ids, "target_ids": target_ids}

    def forward(self, inputs: Tensors, training: bool = False) -> Tensors:
        """`source_ids` and `target_ids` -> `logits`, (batch, length, vocabulary)."""
        logits = self.model((inputs["source_ids"], inputs["target_ids"]), training=training)
        return {"logits": tf.cast(logits, tf.float32)}
