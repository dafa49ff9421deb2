"""Attention rollout (Abnar and Zuidema, 2020), for classifiers and for segmenters."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformers.data.decoding import decode_image
from keras_transformers.errors import UserError
from keras_transformers.explanations.explanation import Explanation
from keras_transformers.explanations.recording import Attention, Grid, listening
from keras_transformers.plots import attention as plots
from keras_transformers.runtimes.runtime import first_row
from keras_transformers.tasks import Classification, Segmentation, sliding
from keras_transformers.tasks.task import Stages, Tensors

ROUNDING = 1e-5


def rolled_out(layers: Sequence[np.ndarray], readers: np.ndarray) -> np.ndarray:
    """How much of each input token reaches some mixtures of the output tokens.

    Args:
        layers: Weights, (queries, tokens), in order. The last may have only its first row.
        readers: The mixtures, (..., the last layer's queries).

    Returns:
        (..., tokens).
    """
    for weights in reversed(layers):
        # The residual connection counts for as much as the attention.
        residual = np.eye(len(weights), weights.shape[1], dtype="float32")
        readers = readers @ (weights + residual) / 2
    return readers


def _recorded(
    task: Classification | Segmentation, inputs: Tensors
) -> tuple[Tensors, list[np.ndarray], Grid]:
    """The network's outputs; each layer's mean over its heads, (queries, tokens); their grid."""
    layers: list[Attention] = []

    def keep(attention: Attention) -> None:
        layers.append(dataclasses.replace(attention, weights=attention.weights.mean(axis=0)))

    with listening(task.model, keep):
        outputs = task.network(inputs)
    tokens = layers[0].weights.shape[-1]
    shapes = [layer.weights.shape for layer in layers]
    if set(shapes[:-1]) - {(tokens, tokens)} or shapes[-1] not in ((tokens, tokens), (1, tokens)):
        raise UserError(f"Rollout needs self-attention over one set of tokens; it finds {shapes}.")
    return outputs, [layer.weights for layer in layers], layers[0].grid


def explain_classes(
    task: Classification, name: str, raw: bytes, inputs: Tensors, threshold: float | None
) -> Explanation:
    task = task.configured(merge_tokens=0.0)
    outputs, layers, grid = _recorded(task, inputs)
    result = task.result(name, raw, first_row(task.postprocess(outputs)), threshold)

    queries, tokens = layers[-1].shape
    first = np.eye(1, queries, dtype="float32")[0]
    patches = np.float32(np.arange(queries) >= tokens - grid.rows * grid.columns)
    if queries == 1 or not patches.all():
        reads_both = getattr(task.model, "pooling", None) == "token_and_mean"
        reader = first + patches / patches.sum() if reads_both else first
    else:
        reader = patches
    rollout = grid.cells_of(rolled_out(layers, reader))

    steps, pixels = task.preprocessing, decode_image(raw)
    if steps.resize_to is not None:
        # The model sees only the centre.
        zoom = max(plots.PANEL_SIDE // max(steps.size), 1)
        pixels = steps.at_size((zoom * steps.size[0], zoom * steps.size[1])).fit(pixels)
    photograph = plots.panel(pixels.numpy())
    best = "".join(plots.caption(x["label"], x["score"]) for x in result["classes"][:1])
    heat = plots.with_heat(photograph, grid.to_pixels(rollout, steps.size))
    view = plots.side_by_side([(best, photograph), ("Attention rollout", heat)])
    return Explanation(result, {"rollout": rollout / rollout.sum()}, view)


def explain_mask(
    task: Segmentation, name: str, raw: bytes, inputs: Tensors, threshold: float | None
) -> Explanation:
    """For each class, what the tokens of its pixels draw on, window by window."""
    task = task.configured(merge_tokens=0.0)
    served = task.serve(tf.constant([raw]), Stages(task.preprocess, task.network, task.postprocess))
    result = task.result(name, raw, first_row(served), threshold)
    indices = [task.class_ids.index(each["id"]) for each in result["classes"]]

    def by_class(window: tf.Tensor) -> tf.Tensor:
        outputs, layers, grid = _recorded(task, {"images": window})
        best = np.argmax(outputs["logits"][0], axis=-1)
        regions = np.array([*(best == at for at in indices), best >= 0], "float32")
        shares = np.stack([grid.from_pixels(region).ravel() for region in regions])
        readers = np.pad(shares, ((0, 0), (len(layers[-1]) - shares.shape[1], 0)))
        reached = grid.cells_of(rolled_out(layers, readers))
        # After many blocks all tokens draw on much the same, which hides what sets a class apart.
        areas = shares.sum(axis=1)[:, None, None]
        relative = reached[:-1] / (reached[-1] / areas[-1] + 1e-30)
        excess = np.maximum(relative - areas[:-1] * (1 + ROUNDING), 0)
        cells = (*reached[:-1], *excess)
        return tf.constant(np.stack([grid.to_pixels(x, best.shape) for x in cells], axis=-1)[None])

    pixels = decode_image(raw)
    scaled = task.preprocessing.view(pixels)[None]
    maps = np.moveaxis(sliding.image_logits(by_class, scaled, task.preprocessing)[0], -1, 0)
    rollout, excess = np.split(maps / np.maximum(maps.sum(axis=(1, 2), keepdims=True), 1e-12), 2)
    photograph, shown = plots.panel(pixels.numpy()), excess if excess.any() else rollout
    panels = [
        (f"{each['label']} {each['share']:.0%}", plots.with_heat(photograph, heat))
        for each, heat in zip(result["classes"][: plots.MOST_PANELS], shown, strict=False)
    ]
    return Explanation(result, {"rollout": rollout, "excess": excess}, plots.side_by_side(panels))
