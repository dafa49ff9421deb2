"""Corpus BLEU and chrF, from sacreBLEU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_transformers.tasks.task import Arrays

# sacreBLEU's default splits at spaces, which these languages do not use.
TOKENIZERS = {"zh": "zh", "ja": "char"}


class CorpusScores:
    """`decode` turns targets that are ids, as in a batch for training, into text."""

    def __init__(self, language: str | None, decode: Callable[[np.ndarray], Any]) -> None:
        self._tokenizer = TOKENIZERS.get((language or "").lower().replace("_", "-").split("-")[0])
        self._decode = decode
        self._translations: list[str] = []
        self._references: list[str] = []

    def update(self, targets: np.ndarray, served: Arrays) -> None:
        references = targets if targets.ndim == 1 else self._decode(targets).numpy()
        self._references += [text.decode() for text in references]
        self._translations += [text.decode() for text in served["text"]]

    def result(self) -> dict[str, Any]:
        # Imported here, so that other tasks start sooner.
        from sacrebleu.metrics import BLEU, CHRF

        bleu, texts = BLEU(tokenize=self._tokenizer), (self._translations, [self._references])
        return {
            "bleu": bleu.corpus_score(*texts).score,
            "chrf": CHRF().corpus_score(*texts).score,
            "signature": str(bleu.get_signature()),
        }
