"""`make parity`: detectors, their losses and their gradients against transformers."""

import os
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import keras_transformers as kt
from tests.checkpoints.test_detection_import import LIMIT, check_detector, relative

PHOTOGRAPH = Path(str(resources.files("sklearn.datasets.images") / "china.jpg"))
VARIANTS = ["detr", "deformable", "deformable_refine", "deformable_two_stage"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    script = Path(__file__).with_name("write_detection_references.py")
    command = [os.environ["PEERS_PYTHON"], script, folder, PHOTOGRAPH]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return folder


@pytest.mark.parametrize("name", [*VARIANTS, *(f"{name}_r50" for name in VARIANTS), "detr_dc5"])
def test_outputs_loss_terms_and_gradients(folder, name):
    differences, found = check_detector(folder / name)
    stored = kt.load(folder / f"{name}_gradients").model.trainable_weights
    expected = {weight.path: weight.numpy() for weight in stored}
    # Some gradients, such as those of the keys' biases, are zero but for rounding.
    noise = 1e-4 * max(np.linalg.norm(gradient) for gradient in expected.values())
    gaps = {
        path: np.linalg.norm(found[path] - gradient) / max(np.linalg.norm(gradient), noise)
        for path, gradient in expected.items()
    }
    differences["gradients"] = gaps[worst := max(gaps, key=gaps.get)]
    print(f"\n{name}:", *(f"{part} {gap:.1e}" for part, gap in differences.items()), end="")
    assert all(gap <= LIMIT for gap in gaps.values()), worst


def test_a_photograph_from_its_file(folder):
    reference, detector = np.load(folder / "photograph.npz"), kt.load("facebook/detr-resnet-50")
    inputs = detector.task.preprocess(np.array([PHOTOGRAPH.read_bytes()], object))
    levels = np.abs(inputs["images"] - reference["images"]) * detector.task.preprocessing.std * 255
    assert np.max(levels) < 2.01 and np.mean(levels) < 0.3
    outputs = detector.runtime.network(inputs | {"images": reference["images"]})
    for name in ("boxes", "logits"):
        print(f"\nDETR-R50 {name}: {relative(outputs[name], reference[name]):.1e}", end="")
        assert relative(outputs[name], reference[name]) <= LIMIT


@pytest.mark.parametrize("hub_id", ["microsoft/resnet-50", "timm/resnet18.a1_in1k"])
def test_resnets(folder, hub_id):
    reference = np.load(folder / "photograph.npz")
    logits = kt.load(hub_id).model(reference["images"][:, :224, :256])
    print(f"\n{hub_id}: {relative(logits, reference[hub_id]):.1e}", end="")
    assert relative(logits, reference[hub_id]) <= 1e-4
