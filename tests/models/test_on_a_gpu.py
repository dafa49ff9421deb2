"""A GPU has kernels of its own, such as cuDNN's attention. Here they are held to the CPU's."""

import keras
import numpy as np
import pytest

from keras_transformers import losses, models
from tests.helpers import normal, randomize, tiny_detector

if keras.backend.backend() != "jax":
    pytest.skip("needs the JAX backend", allow_module_level=True)

import jax

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
# Heads of 32 are wide enough for cuDNN, and the odd lengths need its padding.
SIZES = {"depth": 2, "width": 64, "num_heads": 2, "hidden_dim": 128}
IMAGES, MASK = normal(2, 40, 56, 3), np.ones((2, 40, 56), bool)
MASK[1, 24:] = False
IDS = np.random.default_rng(0).integers(1, 50, (2, 13), dtype="int32") * (
    np.arange(13) < [[13], [7]]
)
OBJECTS = np.float32(
    [[[0.3, 0.4, 0.2, 0.3, 2], [0.7, 0.6, 0.3, 0.2, 0]], [[0.5, 0.5, 0.4, 0.4, 1], [-1] * 5]]
)
CLASSES = np.random.default_rng(0).integers(3, size=(2, 40, 56), dtype="int32")
CASES = {
    "transformer": (
        lambda **policy: models.Transformer(50, **SIZES, **policy),
        *((IDS, IDS[:, :9]), IDS[:, 1:10], losses.TokenCrossEntropy(0.1)),
    ),
    "relative positions": (
        lambda **policy: models.Transformer(50, **SIZES, positions="relative", **policy),
        *((IDS, IDS[:, :9]), IDS[:, 1:10], losses.TokenCrossEntropy(0.1)),
    ),
    "vit": (
        lambda **policy: models.ViT(8, **SIZES, num_classes=3, image_size=(40, 56), **policy),
        *(IMAGES, CLASSES[:, 0, 0], losses.SmoothedCrossEntropy()),
    ),
    "detr": (
        lambda **policy: tiny_detector(models.DETR, **policy),
        *((IMAGES, MASK), OBJECTS, losses.MatchingLoss("softmax")),
    ),
    "deformable": (
        lambda **policy: tiny_detector(models.DeformableDETR, **policy),
        *((IMAGES, MASK), OBJECTS, losses.MatchingLoss("focal")),
    ),
    "setr": (
        lambda **policy: models.SETR(3, models.ViT(8, **SIZES, **policy), channels=16, **policy),
        *(IMAGES, CLASSES, losses.PixelCrossEntropy()),
    ),
}


def outputs_and_gradient(model, weights, case, platform):
    _, inputs, targets, loss = CASES[case]

    def total(trained, fixed):
        outputs = model.stateless_call(trained, fixed, inputs)[0]
        return loss(targets, outputs), outputs

    with jax.default_matmul_precision("highest"):
        placed = jax.device_put(weights, jax.devices(platform)[0])
        gradients, outputs = jax.jit(jax.grad(total, has_aux=True))(*placed)
    return np.float32(outputs), np.concatenate([np.ravel(each) for each in gradients])


def distances(found, expected):
    pairs = zip(found, expected, strict=True)
    return np.array([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs])


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_the_cpus(case, monkeypatch):
    model, halved = randomize(CASES[case][0](), 0.05), CASES[case][0](dtype="mixed_bfloat16")
    groups = model.trainable_variables, model.non_trainable_variables
    weights = [[variable.numpy() for variable in group] for group in groups]
    on_gpu = [outputs_and_gradient(each, weights, case, "gpu") for each in (model, halved)]
    # Keras asks the default device whether there is a cuDNN, wherever the call is to run.
    monkeypatch.setattr("keras_transformers.layers.dot_product._has_fused_kernel", lambda *_: False)
    exact, rounded = (outputs_and_gradient(each, weights, case, "cpu") for each in (model, halved))
    single, half, on_cpu = (distances(each, exact) for each in (*on_gpu, rounded))
    print(f"\n{case}: float32 {single}, bfloat16 {half}, and on the CPU {on_cpu}", end="")
    assert single.max() < 1e-4
    assert np.all(half < 3 * on_cpu)
