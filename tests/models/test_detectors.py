"""tests/checkpoints and `make parity` compare the outputs with transformers'."""

import keras
import numpy as np
import pytest

from keras_transformers.losses import MatchingLoss
from keras_transformers.models import DETR, DeformableDETR, ResNet
from tests.helpers import assert_close, normal, numpy, randomize, tiny_detector

VARIANTS = {
    "detr": (DETR, {}),
    "deformable": (DeformableDETR, {}),
    "two stages": (DeformableDETR, {"refine_boxes": True, "two_stage": True}),
}
# JAX compiles each op for each shape, unless it compiles them all at once.
IS_JAX = keras.backend.backend() == "jax"
every_variant = pytest.mark.parametrize("name", VARIANTS)


def tiny(name, **more):
    family, options = VARIANTS[name]
    return tiny_detector(family, **options, **more)


def predictions(model, inputs):
    return numpy(keras.tree.flatten(model(inputs))[0])


@pytest.mark.skipif(IS_JAX, reason="the counts do not depend on the backend")
@pytest.mark.parametrize(
    ("family", "preset", "total"),
    [
        (DETR, "detr_r50", 41_524_768),
        (DETR, "detr_r101_dc5", 60_464_672),
        (DeformableDETR, "deformable_r50", 40_069_665),
        (DeformableDETR, "deformable_r50_refine", 40_849_660),
        (DeformableDETR, "deformable_r50_two_stage", 41_181_529),
    ],
)
def test_parameter_counts_equal_the_papers_code(family, preset, total):
    model = family.from_preset(preset)
    constants = [w for w in model.backbone.weights if w.name != "kernel"]
    assert model.count_params() - sum(np.prod(w.shape) for w in constants) == total
    assert sum(np.prod(w.shape) for w in model.trainable_weights) == total - 222_400


def test_dc5_halves_the_last_stride():
    images = normal(1, 64, 96, 3)
    plain, dilated = (ResNet((1, 1, 1, 2), filters=2, dilated=x)(images) for x in (False, True))
    assert tuple(plain[-1].shape) == (1, 2, 3, 64) and tuple(dilated[-1].shape) == (1, 4, 6, 64)


def pooling_backbone():
    """It cannot see past an image's edge, as a convolution does."""
    images = keras.Input((None, None, 3))
    return keras.Model(images, keras.layers.Conv2D(8, 8, strides=8)(images))


def test_detr_on_any_backbone_ignores_what_is_masked_and_only_that():
    model = randomize(tiny("detr", backbone=pooling_backbone()), 0.05)
    images, mask = normal(1, 32, 48, 3), np.zeros((1, 32, 48), bool)
    mask[:, :24, :32] = True
    alone = predictions(model, images[:, :24, :32])
    assert_close(predictions(model, (images, mask)), alone, atol=1e-4)
    assert np.abs(predictions(model, images * mask[..., None]) - alone).max() > 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["detr", "deformable", "two stages"])
def test_plain_fit_learns_and_the_file_loads(name, tmp_path):
    model, inputs = tiny(name, decoder_depth=3), (normal(2, 32, 48, 3), np.ones((2, 32, 48), bool))
    objects = np.float32([[[0.3, 0.4, 0.2, 0.3, 2]], [[-1] * 5]])
    loss = MatchingLoss("softmax" if name == "detr" else "focal")
    model.compile(keras.optimizers.Adam(1e-3), loss, jit_compile=IS_JAX)
    losses = model.fit(inputs, objects, epochs=15, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]
    model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    assert_close(predictions(loaded, inputs), predictions(model, inputs))


@every_variant
def test_mixed_precision_keeps_predictions_in_float32(name):
    outputs = tiny(name, dtype="mixed_bfloat16")((normal(1, 9, 20, 3), np.ones((1, 9, 20), bool)))
    for each in keras.tree.flatten(outputs):
        assert keras.backend.standardize_dtype(each.dtype) == "float32"
        assert np.isfinite(numpy(each)).all()


@every_variant
def test_adapted_keeps_the_classes_that_are_named(name):
    model, images = randomize(tiny(name), 0.05), normal(1, 32, 48, 3)
    old, new = predictions(model, images), predictions(model.adapted([2, None]), images)
    assert_close(new[..., :5], old[..., [0, 1, 2, 3, 6]])
    assert new.shape[-1] == old.shape[-1] - 1
