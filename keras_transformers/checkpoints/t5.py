"""Hugging Face T5 checkpoints."""

import re

import numpy as np
import tensorflow as tf

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.data.vocabulary import SpecialIds, Vocabulary
from keras_transformers.models import Transformer
from keras_transformers.tasks import Translation
from keras_transformers.tasks.languages import Direction

PROJECTIONS = {"query": "q", "key": "k", "value": "v", "output": "o"}
# For each stack: our sublayers in order, and their modules.
SUBLAYERS = {
    "encoder": {"attention": "SelfAttention", "feed_forward": "DenseReluDense"},
    "decoder": {
        "attention": "SelfAttention",
        "cross_attention": "EncDecAttention",
        "feed_forward": "DenseReluDense",
    },
}
FEED_FORWARD = {"hidden": "wi", "output": "wo"}
GATED_FEED_FORWARD = {"hidden": "wi_0", "linear": "wi_1", "output": "wo"}
COPIES_OF_THE_EMBEDDING = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
# Early conversions hold this, and no version of T5 reads it.
NEVER_READ = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def import_t5(checkpoint: Checkpoint) -> Translation:
    setting, table = checkpoint.setting, checkpoint["shared.weight"]
    checkpoint.ignore(*COPIES_OF_THE_EMBEDDING, NEVER_READ)
    head = checkpoint["lm_head.weight" if "lm_head.weight" in checkpoint else "shared.weight"]
    is_scaled = setting("scale_decoder_outputs", setting("tie_word_embeddings", True))
    gate, _, activation = setting("feed_forward_proj", "relu").rpartition("-")
    dropout = setting("dropout_rate", 0.1)
    model = Transformer(
        vocabulary_size=len(table),
        depth=setting("num_layers"),
        decoder_depth=checkpoint.config.get("num_decoder_layers"),
        width=setting("d_model"),
        num_heads=setting("num_heads"),
        head_dim=setting("d_kv"),
        hidden_dim=setting("d_ff"),
        max_length=setting("n_positions", 512),
        pad_id=setting("pad_token_id", 0),
        positions="relative",
        relative_buckets=setting("relative_attention_num_buckets", 32),
        relative_max_distance=setting("relative_attention_max_distance", 128),
        norm_first=True,
        norm_type="rms",
        norm_epsilon=setting("layer_norm_epsilon", 1e-6),
        use_bias=False,
        attention_scale=1.0,
        embedding_scale=1.0,
        logit_scale=setting("d_model") ** -0.5 if is_scaled else 1.0,
        tie_output=np.array_equal(head, table),
        gated=bool(gate),
        activation=checkpoint.activation(
            "gelu_new" if gate and activation == "gelu" else activation
        ),
        **dict.fromkeys(("dropout", "attention_dropout", "hidden_dropout"), dropout),
    )
    values = {"embedding/table": table, "head/kernel": head.T, **_stack_weights(checkpoint, model)}
    checkpoint.assign(model, values)

    start, end = setting("decoder_start_token_id", model.pad_id), setting("eos_token_id", 1)
    special = SpecialIds(pad=model.pad_id, start=start, end=end, unknown=2)
    vocabulary = Vocabulary(checkpoint.file("spiece.model"), special, name=checkpoint.name)
    return Translation(model, vocabulary, directions=_directions(checkpoint, vocabulary))


def _stack_weights(checkpoint: Checkpoint, model: Transformer) -> dict[str, np.ndarray]:
    names = {}
    for side, stack in {"source": "encoder", "target": "decoder"}.items():
        names[f"{stack}/norm/scale"] = f"{stack}.final_layer_norm"
        first = f"{stack}.block.0.layer.0.SelfAttention"
        names[f"{side}_positions/table"] = f"{first}.relative_attention_bias"
        for index in range(getattr(model, stack).depth):
            for number, (sublayer, module) in enumerate(SUBLAYERS[stack].items()):
                ours = f"{stack}/block_{index}/{sublayer}"
                theirs = f"{stack}.block.{index}.layer.{number}"
                names[f"{ours}_residual/norm/scale"] = f"{theirs}.layer_norm"
                dense = GATED_FEED_FORWARD if model.gated else FEED_FORWARD
                for own, other in (PROJECTIONS if "attention" in sublayer else dense).items():
                    names[f"{ours}/{own}/kernel"] = f"{theirs}.{module}.{other}"
    values = {ours: checkpoint[f"{theirs}.weight"] for ours, theirs in names.items()}
    return {path: value.T if path.endswith("kernel") else value for path, value in values.items()}


def _directions(checkpoint: Checkpoint, vocabulary: Vocabulary) -> list[Direction]:
    """T5 is told what to do by words before the source, which its config lists."""
    directions = []
    for name, options in (checkpoint.config.get("task_specific_params") or {}).items():
        if pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", name):
            prefix = vocabulary.encode(tf.constant([options.get("prefix", "")])).to_list()[0]
            directions.append(Direction(source=pair[1], target=pair[2], prefix=prefix))
    return directions
