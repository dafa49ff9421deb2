"""Hugging Face DETR and Deformable DETR checkpoints."""

from typing import Any

import numpy as np

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.checkpoints.image_processor import scaling_arguments
from keras_transformers.checkpoints.resnet import check_plain, read_resnet
from keras_transformers.errors import UserError
from keras_transformers.models import DETR, DeformableDETR, ResNet
from keras_transformers.models.detector import AS_BACKBONE, Detector
from keras_transformers.tasks import Detection

type Values = dict[str, np.ndarray]

# Our path -> their name, or the names that it has had.
type Names = dict[str, str | tuple[str, ...]]
ATTENTION_NAMES: Names = {
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": ("out_proj", "o_proj"),
}
DEFORMABLE_NAMES: Names = {
    "value": "value_proj",
    "offsets": "sampling_offsets",
    "weights": "attention_weights",
    "output": "output_proj",
}
BLOCK_NAMES: Names = {
    "attention_residual/norm": "self_attn_layer_norm",
    "feed_forward/hidden": ("fc1", "mlp.fc1"),
    "feed_forward/output": ("fc2", "mlp.fc2"),
    "feed_forward_residual/norm": "final_layer_norm",
}
PROPOSAL_NAMES: Names = {
    "cells": "enc_output",
    "cell_norm": "enc_output_norm",
    "queries": "pos_trans",
    "query_norm": "pos_trans_norm",
}
# COCO named these, "door" for one, and never labelled them. A model has learnt never to give them,
# so a user's class of the same name must not start from their weights.
UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
BACKBONE_PREFIXES = ("model.backbone.conv_encoder.model.", "model.backbone.model.")


def import_detr(checkpoint: Checkpoint) -> Detection:
    values = _heads(checkpoint, "heads", "class_labels_classifier", "bbox_predictor")
    values |= _blocks(checkpoint, ATTENTION_NAMES)
    values |= checkpoint.module("decoder/norm", "model.decoder.layernorm")
    values |= checkpoint.module("projection", "model.input_projection")
    values["projection/kernel"] = values["projection/kernel"][0, 0]
    values["queries"] = checkpoint["model.query_position_embeddings.weight"]
    classes, queries = len(values["heads/classes/bias"]) - 1, len(values["queries"])
    options = _options(checkpoint, values)
    options["norm_between_blocks"] = checkpoint.setting("auxiliary_loss", False)
    model = DETR(classes, _backbone(checkpoint), num_queries=queries, **options)
    return _task(checkpoint, model, values)


def import_deformable_detr(checkpoint: Checkpoint) -> Detection:
    two_stage, refines = (
        checkpoint.setting(key, False) for key in ("two_stage", "with_box_refine")
    )
    levels, points = (
        checkpoint.setting("num_feature_levels", 4),
        checkpoint.setting("encoder_n_points", 4),
    )
    checkpoint.require({"decoder_n_points": points})
    values = _blocks(checkpoint, DEFORMABLE_NAMES)
    for path in [path for path in values if "/offsets/" in path]:
        for axis, name in enumerate(("/offsets_x/", "/offsets_y/")):
            values[path.replace("/offsets/", name)] = values[path][..., axis::2]
    for level in range(levels):
        ours, theirs = f"pyramid/projection_{level}", f"model.input_proj.{level}"
        values |= checkpoint.module(ours, f"{theirs}.0") | checkpoint.module(
            f"{ours}/norm", f"{theirs}.1"
        )
    values["pyramid/table"] = checkpoint["model.level_embed"]

    options = _options(checkpoint, values)
    depth = options["decoder_depth"]
    for index in range(depth if refines else 1):
        values |= _numbered_heads(checkpoint, f"heads_{index}", index)
    if two_stage:
        values |= _numbered_heads(checkpoint, "proposals/heads", depth)
        values |= _modules(checkpoint, "proposals", "model", PROPOSAL_NAMES)
        options["num_queries"] = checkpoint.setting("two_stage_num_proposals", 300)
    else:
        values |= checkpoint.module("references", "model.reference_points")
        values["queries"] = checkpoint["model.query_position_embeddings.weight"]
        options["num_queries"] = len(values["queries"])
    _ignore_copies_of_heads(checkpoint)
    options |= {"num_levels": levels, "num_points": points, "refine_boxes": refines}
    classes = len(values["heads_0/classes/bias"])
    model = DeformableDETR(classes, _backbone(checkpoint), two_stage=two_stage, **options)
    return _task(checkpoint, model, values)


def _task(checkpoint: Checkpoint, model: Detector, values: Values) -> Detection:
    checkpoint.assign(model, values, without=("backbone/",))
    labels = checkpoint.labels(model.num_classes)
    if labels[12:14] == ["street sign", "stop sign"] and len(labels) == 91:
        labels = ["N/A" if id in UNUSED_COCO_IDS else name for id, name in enumerate(labels)]
    return Detection(model, labels, **scaling_arguments(checkpoint))


def _options(checkpoint: Checkpoint, values: Values) -> dict[str, Any]:
    heads = checkpoint.setting("encoder_attention_heads", 8)
    checkpoint.require({"decoder_attention_heads": heads, "position_embedding_type": "sine"})
    width, hidden_dim = values["encoder/block_0/feed_forward/hidden/kernel"].shape
    return {
        "depth": checkpoint.setting("encoder_layers", 6),
        "decoder_depth": checkpoint.setting("decoder_layers", 6),
        "width": width,
        "num_heads": heads,
        "hidden_dim": hidden_dim,
        "activation": checkpoint.activation(checkpoint.setting("activation_function", "relu")),
        "dropout": checkpoint.setting("dropout", 0.1),
        "attention_dropout": checkpoint.setting("attention_dropout", 0.0),
        "hidden_dropout": checkpoint.setting("activation_dropout", 0.0),
    }


def _backbone(checkpoint: Checkpoint) -> ResNet:
    older = {"backbone": checkpoint.config.get("backbone") or "resnet50"}
    config = checkpoint.config.get("backbone_config") or older
    check_plain(checkpoint, config)
    prefix = next((p for p in BACKBONE_PREFIXES if any(k.startswith(p) for k in checkpoint)), "")
    # Only timm's backbones dilate; transformers ignores the setting for its own.
    is_timm = f"{prefix}conv1.weight" in checkpoint
    stated = config | (checkpoint.config.get("backbone_kwargs") or {})
    dilated = stated.get("output_stride") == 16 or (
        config is older and checkpoint.config.get("dilation")
    )
    return read_resnet(checkpoint, prefix, {}, dilated=bool(is_timm and dilated), **AS_BACKBONE)


def _blocks(checkpoint: Checkpoint, to_images: Names) -> Values:
    """`to_images` names the attention whose values come from the image."""
    decoder = BLOCK_NAMES | {"cross_attention_residual/norm": "encoder_attn_layer_norm"}
    sublayers = {
        "encoder": [("", "", BLOCK_NAMES), ("/attention", ".self_attn", to_images)],
        "decoder": [
            ("", "", decoder),
            ("/attention", ".self_attn", ATTENTION_NAMES),
            ("/cross_attention", ".encoder_attn", to_images),
        ],
    }
    values: Values = {}
    for stack, parts in sublayers.items():
        for index in range(checkpoint.setting(f"{stack}_layers", 6)):
            ours, theirs = f"{stack}/block_{index}", f"model.{stack}.layers.{index}"
            for our_part, their_part, names in parts:
                values |= _modules(checkpoint, ours + our_part, theirs + their_part, names)
    return values


def _modules(checkpoint: Checkpoint, ours: str, theirs: str, names: Names) -> Values:
    values: Values = {}
    for path, known in names.items():
        candidates = [f"{theirs}.{name}" for name in ([known] if isinstance(known, str) else known)]
        values |= checkpoint.module(f"{ours}/{path}", _stored_name(checkpoint, *candidates))
    return values


def _stored_name(checkpoint: Checkpoint, *candidates: str, child: str = "") -> str:
    return next((c for c in candidates if f"{c}{child}.weight" in checkpoint), candidates[0])


def _numbered_heads(checkpoint: Checkpoint, ours: str, index: int) -> Values:
    def stored(kind: str, child: str = "") -> str:
        # safetensors keeps one name of a shared tensor, which may be the first layer's.
        names = (f"{root}{kind}.{at}" for at in (index, 0) for root in ("", "model.decoder."))
        return _stored_name(checkpoint, *names, child=child)

    return _heads(checkpoint, ours, stored("class_embed"), stored("bbox_embed", ".layers.0"))


def _ignore_copies_of_heads(checkpoint: Checkpoint) -> None:
    """Heads that are one and the same are stored under several names."""
    for key in (key for key in checkpoint if "class_embed." in key or "bbox_embed." in key):
        copy = f"model.decoder.{key}"
        if copy in checkpoint and not np.array_equal(checkpoint[key], checkpoint[copy]):
            raise UserError(f"{checkpoint.name}: {key} and {copy} differ, and must be one weight.")
        checkpoint.ignore(key)


def _heads(checkpoint: Checkpoint, ours: str, classes: str, boxes: str) -> Values:
    if f"{classes}.weight" not in checkpoint:
        raise UserError(
            f"{checkpoint.name} has no {classes}. Only models for object detection are supported, "
            "not those for segmentation or without heads."
        )
    names: Names = {f"box_{index}": f"layers.{index}" for index in range(3)}
    return checkpoint.module(f"{ours}/classes", classes) | _modules(checkpoint, ours, boxes, names)
