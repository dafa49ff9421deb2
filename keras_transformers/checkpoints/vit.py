"""Hugging Face ViT and DINOv2 checkpoints."""

from typing import Any

import numpy as np

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.checkpoints.image_processor import IMAGENET_PIXELS, preprocessing_arguments
from keras_transformers.errors import UserError
from keras_transformers.layers.base import as_pair
from keras_transformers.models import ViT
from keras_transformers.tasks import Classification

# Our path inside a block -> theirs.
ATTENTION_NAMES = {
    "attention/query": "attention.attention.query",
    "attention/key": "attention.attention.key",
    "attention/value": "attention.attention.value",
    "attention/output": "attention.output.dense",
}
VIT_NAMES = {
    **ATTENTION_NAMES,
    "attention_residual/norm": "layernorm_before",
    "feed_forward_residual/norm": "layernorm_after",
    "feed_forward/hidden": "intermediate.dense",
    "feed_forward/output": "output.dense",
}
DINOV2_NAMES = {
    **ATTENTION_NAMES,
    "attention_residual/norm": "norm1",
    "feed_forward_residual/norm": "norm2",
    "attention_residual/layer_scale": "layer_scale1.lambda1",
    "feed_forward_residual/layer_scale": "layer_scale2.lambda1",
}
DINOV2_MLP_NAMES = {"feed_forward/hidden": "mlp.fc1", "feed_forward/output": "mlp.fc2"}
DINOV2_SWIGLU_NAMES = {
    "feed_forward/hidden": "mlp.weights_in",
    "feed_forward/output": "mlp.weights_out",
}

VIT_PROCESSOR = {"resample": 2, "image_mean": 0.5, "image_std": 0.5}
DINOV2_PROCESSOR = {
    "resample": 3,
    "size": {"shortest_edge": 256},
    "do_center_crop": True,
    "crop_size": 224,
    **IMAGENET_PIXELS,
}


def import_vit(checkpoint: Checkpoint) -> Classification:
    processor = {**VIT_PROCESSOR, "size": checkpoint.setting("image_size", 224)}
    epsilon = checkpoint.setting("layer_norm_eps", 1e-12)
    return _import(checkpoint, "vit.", VIT_NAMES, processor, norm_epsilon=epsilon)


def import_dinov2(checkpoint: Checkpoint) -> Classification:
    options: dict[str, Any] = {
        "norm_epsilon": checkpoint.setting("layer_norm_eps", 1e-6),
        "layer_scale": checkpoint.setting("layerscale_value", 1.0),
        "stochastic_depth": checkpoint.setting("drop_path_rate", 0.0),
        "pooling": "token_and_mean" if "classifier.weight" in checkpoint else "token",
    }
    names = DINOV2_NAMES | DINOV2_MLP_NAMES
    if checkpoint.setting("use_swiglu_ffn", False):
        names = DINOV2_NAMES | DINOV2_SWIGLU_NAMES
        options |= {"gated": True, "activation": "silu"}
    return _import(checkpoint, "dinov2.", names, DINOV2_PROCESSOR, **options)


def _import(
    checkpoint: Checkpoint,
    prefix: str,
    block_names: dict[str, str],
    processor: dict[str, Any],
    **options: Any,
) -> Classification:
    # A checkpoint with a head keeps the backbone under a prefix; a bare backbone does not.
    prefix = prefix if f"{prefix}embeddings.cls_token" in checkpoint else ""
    depth = checkpoint.setting("num_hidden_layers", 12)
    names = {"patches/projection": f"{prefix}embeddings.patch_embeddings.projection"}
    names["encoder/norm"] = f"{prefix}layernorm"
    for index in range(depth):
        for ours, theirs in block_names.items():
            names[f"encoder/block_{index}/{ours}"] = f"{prefix}encoder.layer.{index}.{theirs}"
    if "classifier.weight" in checkpoint:
        names["head"] = "classifier"
    elif "pooler.dense.weight" in checkpoint:
        names["representation"] = "pooler.dense"
    values = {
        path: value
        for ours, theirs in names.items()
        for path, value in _module_weights(checkpoint, ours, theirs).items()
    }
    if options.get("gated"):
        _split_gates(values)

    patch_size, _, channels, width = values["patches/projection/kernel"].shape
    if channels != 3:
        raise UserError(f"{checkpoint.name} takes {channels} channel(s); only RGB is supported.")
    image_size = as_pair(checkpoint.setting("image_size", 224))
    grid = (image_size[0] // patch_size, image_size[1] // patch_size)
    positions = checkpoint[f"{prefix}embeddings.position_embeddings"][0]
    if len(positions) != 1 + grid[0] * grid[1]:
        raise UserError(
            f"{checkpoint.name} has {len(positions)} positions, which does not fit the "
            f"image_size in its config.json, {image_size}."
        )
    values["class_token"] = checkpoint[f"{prefix}embeddings.cls_token"].reshape(-1)
    values["class_position"] = positions[0]
    values["positions/table"] = positions[1:].reshape(*grid, -1)

    activation = checkpoint.activation(checkpoint.setting("hidden_act", "gelu"))
    num_classes = len(values.get("head/bias", ()))
    model = ViT(
        patch_size=patch_size,
        depth=depth,
        width=width,
        num_heads=checkpoint.setting("num_attention_heads", 12),
        hidden_dim=len(values["encoder/block_0/feed_forward/hidden/bias"]),
        num_classes=num_classes or None,
        image_size=image_size,
        resize_method="bicubic",
        representation_dim=len(values.get("representation/bias", ())) or None,
        dropout=checkpoint.setting("hidden_dropout_prob", 0.0),
        attention_dropout=checkpoint.setting("attention_probs_dropout_prob", 0.0),
        **{"activation": activation, **options},
    )
    checkpoint.assign(model, values)
    steps = preprocessing_arguments(checkpoint, processor)
    return Classification(model, checkpoint.labels(num_classes), from_logits=True, **steps)


def _module_weights(checkpoint: Checkpoint, ours: str, theirs: str) -> dict[str, np.ndarray]:
    if ours.endswith("layer_scale"):
        return {ours: checkpoint[theirs]}
    is_unbiased = not checkpoint.setting("qkv_bias", True) and ".attention.attention." in theirs
    return checkpoint.module(ours, theirs, has_bias=not is_unbiased)


def _split_gates(values: dict[str, np.ndarray]) -> None:
    """DINOv2's SwiGLU keeps the activated and the linear projection in one matrix."""
    for path in [path for path in values if "/feed_forward/hidden/" in path]:
        values[path], values[path.replace("/hidden/", "/linear/")] = np.split(values[path], 2, -1)
