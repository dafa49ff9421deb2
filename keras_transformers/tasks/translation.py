"""Translation: its data and its training."""

from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import tensorflow as tf

from keras_transformers.data import parallel_text
from keras_transformers.data.class_names import LabelMap
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.parallel_text import ParallelText
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.data.splits import TRAIN
from keras_transformers.data.translation import TokenBatches
from keras_transformers.data.vocabulary import Vocabulary
from keras_transformers.errors import UserError
from keras_transformers.losses import TokenCrossEntropy
from keras_transformers.quiet import log
from keras_transformers.schema import Settings
from keras_transformers.storage import user_path
from keras_transformers.tasks import languages, model_options
from keras_transformers.tasks.bleu import CorpusScores
from keras_transformers.tasks.languages import Direction
from keras_transformers.tasks.task import Tensors
from keras_transformers.tasks.translation_serving import TranslationServing


class TranslationSettings(Settings):
    """A recipe's `data` section. A starting model brings its own vocabulary."""

    source: str | None = None
    target: str | None = None
    vocabulary_size: pydantic.PositiveInt | None = None
    vocabulary_kind: Literal["bpe", "unigram"] = "bpe"
    vocabulary_sample: pydantic.PositiveInt = 200_000
    label_smoothing: float = pydantic.Field(default=0.1, ge=0, lt=1)
    length_penalty: pydantic.NonNegativeFloat | None = None


class Translation(TranslationServing):
    """Gives any Keras translation model this library's data, training, search and export.

    Args:
        model: Maps (source ids, target ids), each int32 (batch, length), to the logits of each
            next target token, (batch, length, vocabulary). One that is not a `Transformer` has no
            cache, and is run whole for each token.
        vocabulary: For both languages.
        source, target: The languages, as the data's file names have them.
        directions: In their place, for a model that has several.
        **decoding: `beam_size`, `n_best`, `length_penalty`, `extra_length` and `max_length`; see
            `BeamSearch`. `max_length` also bounds the source, and defaults to the model's.
    """

    settings_type = TranslationSettings

    @classmethod
    def open_data(cls, data: Path, settings: TranslationSettings) -> DataSet:
        return parallel_text.open_data(data, settings.source, settings.target)

    def completed(self, settings: TranslationSettings) -> TranslationSettings:
        directions = languages.matching(self.directions, settings.source, settings.target)
        own = dict(directions[0]) if len(directions) == 1 else {}
        return settings.model_copy(update={k: own[k] for k in own if k != "prefix"})

    def following(self, settings: TranslationSettings) -> Self:
        options = {"source", "target", "length_penalty"}
        return self.configured(**settings.model_dump(include=options, exclude_none=True))

    def align(self, examples: ParallelText, label_map: LabelMap | None = None) -> ParallelText:
        if label_map is not None:
            raise UserError("A label map does not apply to translation.")
        return examples

    def dataset(
        self,
        data: str | Path,
        split: str | None = None,
        batch_size: int = 2048,
        training: bool = False,
        *,
        seed: int = 0,
    ) -> tf.data.Dataset:
        """One pass of ((source ids, target ids), next ids) batches, for `fit` and `evaluate`.

        Args:
            data: A folder of `<split>.<language>` or `<split>.tsv` files, or one TSV.
            split: Defaults to "train" for training, and otherwise to the validation split.
            batch_size: Tokens on each side of a batch, padding included.
            training: Shuffle by `seed`, differently in each pass.
        """
        encoding = self.encoding
        examples = self.open(user_path(data)).read(split or (TRAIN if training else None))
        batches = TokenBatches(examples, encoding, batch_size)
        return batches.planned(seed if training else None).one_pass()

    def training_batches(
        self, examples: ParallelText, batch_size: int, settings: TranslationSettings, seed: int
    ) -> PlannedBatches:
        return TokenBatches(examples, self.encoding, batch_size).planned(seed)

    def validation_batches(self, examples: ParallelText, batch_size: int) -> tf.data.Dataset:
        return TokenBatches(examples, self.encoding, batch_size).planned(None).one_pass()

    def validation_cost(self, examples: ParallelText) -> float:
        """A beam search, as well as the forward pass."""
        return 2.0

    @classmethod
    def from_preset(
        cls,
        preset: str,
        options: dict[str, Any],
        examples: ParallelText,
        settings: TranslationSettings,
    ) -> Self:
        usual_size = model_options.preset("Transformer", preset)["vocabulary_size"]
        size = settings.vocabulary_size or usual_size
        sentences = examples.sample(settings.vocabulary_sample)
        vocabulary = Vocabulary.learn(sentences, size, settings.vocabulary_kind)
        log.info("Learnt a vocabulary of %d pieces.", len(vocabulary))
        model = model_options.new_model(
            "Transformer", preset, options, vocabulary_size=len(vocabulary)
        )
        return cls(model, vocabulary).following(settings)

    def for_fine_tuning(
        self, options: dict[str, Any], examples: ParallelText, settings: TranslationSettings
    ) -> Self:
        source, target = settings.source, settings.target
        directions = languages.matching(self.directions, source, target)
        if not directions:
            directions = [Direction(source=source, target=target)]
            log.warning("The model has not learnt %s; it is taught that now.", directions[0])
        if settings.vocabulary_size not in (None, len(self.vocabulary)):
            log.warning("data.vocabulary_size is not used: the model brings its own vocabulary.")
        model = model_options.adapted_model(self.model, options)
        limit = {"max_length": options["max_length"]} if "max_length" in options else {}
        task = self._with(model=model, directions=directions).configured(**limit)
        return task.following(settings)

    def validation_outputs(self, inputs: Tensors) -> Tensors:
        return self.forward(inputs) | self.network(inputs)

    def loss_counts(self, targets: tf.Tensor) -> Tensors:
        is_token = targets != self.vocabulary.special.pad
        return {"cross_entropy": tf.reduce_sum(tf.cast(is_token, tf.float32))}

    def loss_sums(
        self, targets: tf.Tensor, outputs: Tensors, settings: TranslationSettings
    ) -> Tensors:
        loss = TokenCrossEntropy(settings.label_smoothing, self.vocabulary.special.pad)
        return {"cross_entropy": tf.reduce_sum(loss.by_token(targets, outputs["logits"]))}

    def metric(self) -> CorpusScores:
        return CorpusScores(self.direction.target, self.vocabulary.decode)
