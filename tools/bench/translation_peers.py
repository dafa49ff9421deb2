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

    blocks, table = torch.nn.Transformer(batch_first=True), torch.nn.Embedding(37_000, 512)
    model, ids = torch.nn.ModuleList([blocks, table]), torch.from_numpy(made_up_ids(batch)).long()
    for module in blocks.modules():
        # The paper drops nothing inside the attention or the feed-forward network.
        if isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 0.0
        elif hasattr(module, "linear1"):
            module.dropout.p = 0.0
    causal = blocks.generate_square_subsequent_mask(ids.shape[1])

    def loss() -> torch.Tensor:
        logits = blocks(table(ids), table(ids), tgt_mask=causal) @ table.weight.T
        return torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), ids.flatten(), label_smoothing=0.1
        )

    return autocast_step(model, torch.optim.AdamW(model.parameters(), 1e-5, fused=True), loss)


if __name__ == "__main__":
    if "autocast" in ENTRY.name:
        serve({"train": training_step})
    else:
        serve(works(with_transformers() if "PyTorch" in ENTRY.name else with_ctranslate2(), ENTRY))
