"""Runs in the peers' environment: writes translation checkpoints and transformers' outputs.

Usage: write_translation_references.py FOLDER [SENTENCES]

FOLDER gets a small random Marian and T5, which are also the samples in tests/checkpoints. With a
file of English SENTENCES, it gets t5-small's outputs too.
"""

import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece
import torch
import transformers as hf

ENGLISH = ["the old boat", "a cat sleeps on the warm stone", "two birds sing in the rain at night"]
GERMAN = ["das alte Boot", "eine Katze schläft auf dem Stein", "zwei Vögel singen nachts im Regen"]
# With letters that only the target's model knows, and one that neither does.
SENTENCES = [*ENGLISH, "the  Katze sings ö 日 alone", "a bird"]
NEW_TOKENS = 12


def learn(sentences: list[str], **options: int) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        # The usual rules would add 240 kB to each sample.
        normalization_rule_name="identity",
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def pieces_of(model: bytes) -> list[str]:
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return processor.id_to_piece(list(range(len(processor))))


def randomized(model: hf.PreTrainedModel, scale: float) -> hf.PreTrainedModel:
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if "embed_positions" not in name:
            tensor += scale * torch.randn_like(tensor)
    return model.eval()


def write_outputs(model: hf.PreTrainedModel, source: torch.Tensor, path: Path, **more) -> list:
    """Logits for a random target, and greedy translations, which are returned."""
    pad = model.config.pad_token_id
    target = torch.randint(model.config.vocab_size, (len(source), 20))
    inputs = {"input_ids": source, "attention_mask": source != pad}
    logits = model(**inputs, decoder_input_ids=target).logits
    greedy = model.generate(
        **inputs,
        num_beams=1,
        max_new_tokens=NEW_TOKENS,
        bad_words_ids=[[pad]],
        forced_eos_token_id=None,
    )
    arrays = {"source": source, "target": target, "logits": logits, "greedy": greedy[:, 1:], **more}
    np.savez_compressed(path, **{name: np.asarray(x) for name, x in arrays.items()})
    return greedy.tolist()


def marian(folder: Path) -> None:
    models = {"source.spm": learn(ENGLISH), "target.spm": learn(GERMAN)}
    words = sorted({piece for model in models.values() for piece in pieces_of(model)[3:]})
    pieces = ["</s>", "<unk>", *words, ">>de<<", ">>nl<<", "<pad>"]
    files = models | {"vocab.json": json.dumps({p: i for i, p in enumerate(pieces)}).encode()}
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        paths = (str(Path(scratch, name)) for name in files)
        tokenizer = hf.MarianTokenizer(*paths, source_lang="en", target_lang="gmw")
        tokenizer.save_pretrained(folder)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    config = hf.MarianConfig(
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        **dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(pieces) - 1),
        vocab_size=len(pieces),
        d_model=16,
        max_position_embeddings=64,
        activation_function="swish",
        scale_embedding=True,
    )
    model = randomized(hf.MarianMTModel(config), 0.3)
    model.save_pretrained(folder)
    source = tokenizer([f">>nl<< {text}" for text in SENTENCES], padding=True, return_tensors="pt")
    german = tokenizer(text_target=GERMAN, padding=True).input_ids
    greedy = write_outputs(model, source.input_ids, folder / "outputs", german=german)
    texts = {"english": SENTENCES, "german": GERMAN}
    texts["greedy"] = tokenizer.batch_decode(greedy, skip_special_tokens=True)
    (folder / "texts.json").write_text(json.dumps(texts, indent=1))


def t5(folder: Path) -> None:
    """The later kind, with gates, and with more tokens than its furthest bucket."""
    config = hf.T5Config(
        vocab_size=64,
        d_model=16,
        d_kv=6,
        d_ff=24,
        num_layers=2,
        num_decoder_layers=1,
        num_heads=2,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=0,
        task_specific_params={
            "translation_en_to_de": {"prefix": "the boat "},
            "translation_en_to_nl": {"prefix": "a cat "},
        },
    )
    model = randomized(hf.T5ForConditionalGeneration(config), 0.3)
    model.save_pretrained(folder)
    (folder / "spiece.model").write_bytes(learn(ENGLISH, pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    source = torch.randint(2, 64, (2, 150)) * (torch.arange(150) < torch.tensor([[150], [9]]))
    write_outputs(model, source, folder / "outputs")


def published(hub_id: str, sentences: list[str], folder: Path) -> None:
    tokenizer = hf.AutoTokenizer.from_pretrained(hub_id)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(hub_id).eval()

    def encoded(texts: list[str]) -> hf.BatchEncoding:
        prefixed = [f"translate English to German: {text}" for text in texts]
        return tokenizer(prefixed, padding=True, return_tensors="pt")

    greedy = []
    for start in range(0, len(sentences), 25):
        ids = model.generate(**encoded(sentences[start : start + 25]), max_new_tokens=150)
        greedy += tokenizer.batch_decode(ids, skip_special_tokens=True)
    inputs = encoded(sentences[:8])
    target = model.generate(**inputs, max_new_tokens=150)
    logits = model(**inputs, decoder_input_ids=target).logits
    arrays = {"source": inputs.input_ids, "target": target, "logits": logits, "greedy": greedy}
    np.savez(folder / hub_id.partition("/")[2], **{k: np.asarray(x) for k, x in arrays.items()})


@torch.no_grad()
def main(folder: Path, sentences: Path | None = None) -> None:
    torch.manual_seed(0)
    for write in (marian, t5):
        (folder / write.__name__).mkdir(parents=True)
        write(folder / write.__name__)
    if sentences is not None:
        lines = sentences.read_text("utf-8").split("\n")
        published("google-t5/t5-small", lines[:200], folder)
        published("google/flan-t5-small", lines[:8], folder)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
