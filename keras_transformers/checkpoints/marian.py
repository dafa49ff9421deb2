"""Hugging Face Marian checkpoints, such as the OPUS-MT models."""

import re

import numpy as np

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.data.vocabulary import SpecialIds, Vocabulary
from keras_transformers.errors import UserError
from keras_transformers.models import Transformer
from keras_transformers.storage import parse_json
from keras_transformers.tasks import Translation
from keras_transformers.tasks.languages import Direction

PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
# Our path inside a block -> theirs.
ENCODER_NAMES = {
    **{f"attention/{ours}": f"self_attn.{theirs}" for ours, theirs in PROJECTIONS.items()},
    "attention_residual/norm": "self_attn_layer_norm",
    "feed_forward/hidden": "fc1",
    "feed_forward/output": "fc2",
    "feed_forward_residual/norm": "final_layer_norm",
}
DECODER_NAMES = {
    **ENCODER_NAMES,
    **{f"cross_attention/{ours}": f"encoder_attn.{theirs}" for ours, theirs in PROJECTIONS.items()},
    "cross_attention_residual/norm": "encoder_attn_layer_norm",
}
# A checkpoint holds the one table under any number of these names.
EMBEDDING_NAMES = (
    "model.shared.weight",
    "model.encoder.embed_tokens.weight",
    "model.decoder.embed_tokens.weight",
    "lm_head.weight",
)
SINUSOIDS = ("model.encoder.embed_positions.weight", "model.decoder.embed_positions.weight")


def import_marian(checkpoint: Checkpoint) -> Translation:
    setting = checkpoint.setting
    names = [name for name in EMBEDDING_NAMES if name in checkpoint] or EMBEDDING_NAMES
    table, *copies = (checkpoint[name] for name in names)
    if not all(np.array_equal(table, copy) for copy in copies):
        raise UserError(
            f"{checkpoint.name} has separate embeddings; only shared ones are supported."
        )
    for size in ("attention_heads", "ffn_dim"):
        if setting(f"encoder_{size}") != setting(f"decoder_{size}"):
            raise UserError(f"{checkpoint.name}: encoder_{size} and decoder_{size} must be equal.")
    checkpoint.ignore(*SINUSOIDS)
    model = Transformer(
        vocabulary_size=len(table),
        depth=setting("encoder_layers"),
        decoder_depth=setting("decoder_layers"),
        width=setting("d_model"),
        num_heads=setting("encoder_attention_heads"),
        hidden_dim=setting("encoder_ffn_dim"),
        max_length=setting("max_position_embeddings", 1024),
        pad_id=setting("pad_token_id"),
        interleave_positions=False,
        embedding_scale=None if setting("scale_embedding", False) else 1.0,
        output_bias="final_logits_bias" in checkpoint,
        norm_epsilon=1e-5,
        activation=checkpoint.activation(setting("activation_function", "gelu")),
        dropout=setting("dropout", 0.1),
        attention_dropout=setting("attention_dropout", 0.0),
        hidden_dropout=setting("activation_dropout", 0.0),
    )
    values = {"embedding/table": table}
    if model.output_bias:
        values["logit_bias"] = checkpoint["final_logits_bias"].reshape(-1)
    for stack, block_names in {"encoder": ENCODER_NAMES, "decoder": DECODER_NAMES}.items():
        for index in range(getattr(model, stack).depth):
            for ours, theirs in block_names.items():
                values |= checkpoint.module(
                    f"{stack}/block_{index}/{ours}", f"model.{stack}.layers.{index}.{theirs}"
                )
    checkpoint.assign(model, values)

    ids = parse_json(checkpoint.file("vocab.json"), checkpoint.folder / "vocab.json")
    if "<unk>" not in ids or set(ids.values()) != set(range(len(ids))):
        raise UserError(f"{checkpoint.name}: vocab.json must hold <unk>, and ids without gaps.")
    start, end = setting("decoder_start_token_id", model.pad_id), setting("eos_token_id", 0)
    special = SpecialIds(pad=model.pad_id, start=start, end=end, unknown=ids["<unk>"])
    source, target = checkpoint.file("source.spm"), checkpoint.file("target.spm")
    pieces = sorted(ids, key=ids.__getitem__)
    vocabulary = Vocabulary(source, special, target, pieces, checkpoint.name)
    return Translation(model, vocabulary, directions=_directions(checkpoint, ids))


def _directions(checkpoint: Checkpoint, ids: dict[str, int]) -> list[Direction]:
    """A model of several target languages is told which by a first token, such as `>>fr<<`."""
    path = checkpoint.folder / "tokenizer_config.json"
    config = parse_json(checkpoint.file(path.name), path) if path.is_file() else {}
    # Longer codes may name a group of languages, or spell one otherwise than a file name does.
    codes = (str(config.get(key)) for key in ("source_lang", "target_lang"))
    source, target = (code if len(code) == 2 else None for code in codes)
    tokens = {found[1]: ids[piece] for piece in ids if (found := re.fullmatch(">>(.+)<<", piece))}
    several = [Direction(source=source, target=code, prefix=(i,)) for code, i in tokens.items()]
    return several or [Direction(source=source, target=target)]
