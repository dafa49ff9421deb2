"""The peers' contestants in translation, which run in the peers' environment."""

import functools
from collections.abc import Callable

from contest import T5, entry, made_up_ids, serve
from sentences import Translate, works

ENTRY = entry()
PREFIX = "translate English to German: "


def with_ctranslate2() -> Translate:
    """Two threads on one sentence are slower than one."""
    import ctranslate2
    import sentencepiece
    from huggingface_hub import hf_hub_download

    if ENTRY.prepares:
        converter = ctranslate2.converters.TransformersConverter(T5)
        converter.convert(str(ENTRY.export), quantization="int8", force=True)
    pieces = sentencepiece.SentencePieceProcessor(hf_hub_download(T5, "spiece.model"))
    threads = {"intra_threads": 1, "inter_threads": 2 if "workers" in ENTRY.name else 1}
    translator = ctranslate2.Translator(str(ENTRY.export), compute_type="int8", **threads)

    def translate(texts):
        sources = [[*pieces.encode(PREFIX + text, out_type=str), "</s>"] for text in texts]
        results = translator.translate_batch(
            sources, beam_size=4, max_batch_size=32 if len(texts) > 32 else 16
        )
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def with_transformers() -> Translate:
    from torch_step import count_operations
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(T5)
    model = AutoModelForSeq2SeqLM.from_pretrained(T5, dtype=ENTRY.name.split()[-1]).eval()

    def translate(texts):
        inputs = tokenizer([PREFIX + text for text in texts], padding=True, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=4, early_stopping=True, max_length=300)
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    if ENTRY.prepares and "float32" in ENTRY.name:
        # One by one, so that no padding counts.
        operations = count_operations(lambda: [translate([text]) for text in ENTRY.inputs["any"]])
        ENTRY.write("operations", operations)
    return translate


@functools.cache
def training_step(batch: int) -> Callable[[], None]:
    import torch
    from torch_step import autocast_step
    from torch_transformer import BaseTransformer

    model, ids = BaseTransformer(), torch.from_numpy(made_up_ids(batch)).long()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    return autocast_step(model, optimizer, lambda: model.loss(ids))


if __name__ == "__main__":
    if "step" in ENTRY.name:
        serve({"train": training_step})
    else:
        serve(works(with_transformers() if "PyTorch" in ENTRY.name else with_ctranslate2(), ENTRY))
