"""The samples are random checkpoints that transformers saved, beside its results for them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_transformers as kt
from keras_transformers.losses import MatchingLoss
from keras_transformers.losses.matching_loss import as_one_class

SAMPLES = Path(__file__).parent / "samples"
LIMIT = 1e-3


def relative(found, expected):
    return np.abs(np.asarray(found) - expected).max() / np.abs(expected).max()


def check_detector(folder):
    """Returns the differences in outputs and in loss terms, and the gradients by weight."""
    reference, task = np.load(folder / "outputs.npz"), kt.load(folder).task
    objects, weights = reference["objects"], task.model.trainable_weights
    task.loss = MatchingLoss(task.class_loss, class_weight=1.0)
    with tf.GradientTape() as tape:
        outputs = task.forward({name: tf.constant(reference[name]) for name in ("images", "mask")})
        sums, counts = task.loss_sums(objects, outputs, None), task.loss_counts(objects)
        loss = sum(sums[term] / counts[term] for term in sums)
    gradients = tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero")

    layers = [(objects, layer) for layer in tf.unstack(outputs["predictions"], axis=1)]
    last = layers[-1][1]
    if "proposals" in outputs:
        layers.append((as_one_class(objects), outputs["proposals"]))
    terms = [
        [np.sum(total) / counts[term] for term, total in task.loss.sums(*layer).items()]
        for layer in layers
    ]
    differences = {
        "boxes": relative(last[..., :4], reference["boxes"]),
        "logits": relative(last[..., 4:], reference["logits"]),
        "terms": np.abs(np.divide(terms, reference["terms"] * [1, 5, 2]) - 1).max(),
        "loss": relative(loss, reference["loss"]),
    }
    assert all(difference <= LIMIT for difference in differences.values()), differences
    return differences, {w.path: np.asarray(g) for w, g in zip(weights, gradients, strict=True)}


@pytest.mark.parametrize("name", ["detr", "deformable_two_stage"])
def test_outputs_and_losses_equal_transformers(name):
    check_detector(SAMPLES / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"position_embedding_type": "learned"}, "position_embedding_type 'learned'"),
        ({"backbone_config": {"model_type": "swin"}}, "'swin'; only the plain ResNets"),
        ({"backbone_config": None, "backbone": "resnet50d"}, "'resnet50d'"),
        ({"decoder_layers": 3}, "lacks the weight model.decoder.layers.2"),
    ],
)
def test_what_would_compute_something_else_is_refused(tmp_path, change, message):
    config = shutil.copytree(SAMPLES / "detr", tmp_path / "detr") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(kt.UserError, match=message):
        kt.load(config.parent)
