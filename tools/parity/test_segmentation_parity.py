"""`make parity`: each SETR head, its loss and its sliding window against tools/setr_torch.py."""

import os
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_transformers.models import SETR, ViT
from keras_transformers.tasks import Segmentation
from keras_transformers.tasks.segmentation_settings import SegmentationSettings
from tests.helpers import normal

LIMIT = 1e-4


@pytest.mark.parametrize("head", ["naive", "pup", "mla"])
@pytest.mark.parametrize(("depth", "width"), [(12, 768), (24, 128)])
def test_logits_auxiliary_logits_loss_and_gradients(tmp_path, head, depth, width):
    keras.utils.set_random_seed(0)
    model = SETR(5, ViT(16, depth, width, width // 64, 4 * width), head, image_size=64)
    for seed, weight in enumerate(model.weights):
        if len(weight.shape) == 1:
            weight.assign(weight + 0.1 * normal(*weight.shape, seed=seed))
        elif "backbone" not in weight.path:
            # The first draw shrinks a signal at each layer, which would flatter the differences.
            weight.assign(weight * 6**0.5)
    masks = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 3, 4, 255]), (2, 64, 64))
    images = {"square": normal(2, 64, 64, 3), "wide": normal(1, 48, 112, 3)}
    scene = normal(1, 75, 130, 3)
    np.savez(tmp_path / "weights.npz", **{weight.path: weight.numpy() for weight in model.weights})
    np.savez(tmp_path / "inputs.npz", **images, scene=scene, masks=masks)
    script = Path(__file__).with_name("write_segmentation_references.py")
    command = [os.environ["PEERS_PYTHON"], script, tmp_path, head, str(depth), str(width)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    expected = np.load(tmp_path / "references.npz")

    settings = SegmentationSettings(loss={"average_over": "all"})
    task = Segmentation(model, "abcde", 64).following(settings)
    found = {name: model(pixels) for name, pixels in images.items()}
    found["scene"] = task.validation_outputs({"images": tf.constant(scene)})["logits"]
    with tf.GradientTape() as tape:
        outputs = task.forward({"images": images["square"]}, training=True)
        total = task.loss_sums(masks, outputs, settings)["cross_entropy"]
        found["loss"] = total / task.loss_counts(masks)["cross_entropy"]
    found |= {f"training_{place}": logits for place, logits in enumerate(outputs.values())}
    assert set(found) == {name for name in expected if "/" not in name}
    gaps = {name: np.abs(values - expected[name]).max() for name, values in found.items()}

    weights = [weight for weight in model.trainable_weights if weight.path in expected]
    gradients = [
        np.concatenate([np.ravel(each) for each in side])
        for side in (tape.gradient(found["loss"], weights), [expected[w.path] for w in weights])
    ]
    gap = np.linalg.norm(gradients[0] - gradients[1]) / np.linalg.norm(gradients[1])
    print(f"\n{head}, {depth} blocks: outputs {max(gaps.values()):.1e}, gradient {gap:.1e}", end="")
    assert np.ptp(expected["square"]) > 1 and max(gaps.values()) <= LIMIT, gaps
    assert gap <= 1e-3
