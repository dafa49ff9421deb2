"""The peers' contestants in translation, which run in the peers' environment."""

from pathlib import Path

import ctranslate2
import sentencepiece
from huggingface_hub import hf_hub_download
from translation_worker import HUB_ID, Translate, arguments, serve_sentences

PREFIX = "translate English to German: "
THREADS = {
    "CTranslate2 int8, 1 thread": {"intra_threads": 1},
    "CTranslate2 int8, 2 threads": {"intra_threads": 2},
    "CTranslate2 int8, 2 workers": {"intra_threads": 1, "inter_threads": 2},
}


def with_ctranslate2(contestant: str, folder: Path) -> Translate:
    pieces = sentencepiece.SentencePieceProcessor(hf_hub_download(HUB_ID, "spiece.model"))
    translator = ctranslate2.Translator(
        str(folder / "ct2"), compute_type="int8", **THREADS[contestant]
    )

    def translate(texts):
        sources = [[*pieces.encode(PREFIX + text, out_type=str), "</s>"] for text in texts]
        results = translator.translate_batch(sources, beam_size=4, max_batch_size=16)
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def with_transformers() -> Translate:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(HUB_ID)
    model = AutoModelForSeq2SeqLM.from_pretrained(HUB_ID).eval()

    def translate(texts):
        inputs = tokenizer([PREFIX + text for text in texts], padding=True, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=4, early_stopping=True, max_length=300)
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    return translate


if __name__ == "__main__":
    contestant, folder = arguments()
    if contestant == "prepare":
        converter = ctranslate2.converters.TransformersConverter(HUB_ID)
        converter.convert(str(folder / "ct2"), quantization="int8")
    elif contestant in THREADS:
        serve_sentences(with_ctranslate2(contestant, folder), folder)
    else:
        serve_sentences(with_transformers(), folder)
