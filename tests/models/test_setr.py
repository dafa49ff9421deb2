"""`make parity` compares each head with the PyTorch version in tools/."""

import keras
import numpy as np
import pytest

from keras_transformers.losses import PixelCrossEntropy
from keras_transformers.models import PRESETS, SETR, ViT
from keras_transformers.models.setr import taps
from tests.helpers import TINY, assert_close, normal, numpy, tiny_setr, tiny_vit

every_head = pytest.mark.parametrize("head", ["naive", "pup", "mla"])


def count(weights):
    return sum(int(np.prod(weight.shape)) for weight in weights)


@pytest.mark.parametrize(
    ("head", "total", "head_alone"),
    [
        ("naive", 305_728_019, 269_843),
        ("pup", 309_596_947, 4_138_771),
        ("mla", 310_737_427, 5_279_251),
    ],
)
def test_parameter_counts_equal_the_papers_code(head, total, head_alone):
    # In this scope, no weight is drawn.
    with keras.StatelessScope(initialize_variables=False):
        model = SETR.from_preset(f"setr_{head}_l16")
    counted = [weight for weight in model.trainable_weights if "auxiliary" not in weight.path]
    assert count(counted) == total
    assert count(counted) - count(model.backbone.weights) == head_alone
    if head == "pup":
        assert round(count(model.trainable_weights), -5) == 319_100_000


def test_the_tapped_blocks_are_the_published_ones():
    assert [taps(head, 12) for head in ("naive", "pup", "mla")] == [
        *((2, 5, 8), (4, 7, 9, 11), (2, 5, 8, 11))
    ]
    assert (taps("naive", 24), taps("mla", 24)) == ((9, 14, 19), (5, 11, 17, 23))
    assert {preset["backbone"] for preset in PRESETS["SETR"].values()} <= set(PRESETS["ViT"])


@pytest.mark.parametrize(
    "options", [{"patch_size": 14}, {"resnet_stages": (1,), "patch_size": 1}, {"pooling": "mean"}]
)
def test_any_vit_at_any_size_sees_its_last_pixels_in_their_place(options):
    model = SETR(3, ViT(**{**TINY, "image_size": 28, **options}), channels=8, auxiliary=False)
    images = normal(1, 17, 31, 3)
    below, beside = (-side % model.backbone.stride for side in (17, 31))
    padded = np.pad(images, ((0, 0), (0, below), (0, beside), (0, 0)))
    assert below and beside
    assert_close(model(images), numpy(model(padded))[:, :17, :31])


def test_a_trained_vit_gives_its_weights_and_stays_as_it_was():
    vit, images = tiny_vit(dropout=0.5), normal(1, 16, 16, 3)
    backbone = SETR(3, vit, channels=8).backbone
    assert (backbone.dropout, backbone.head, vit.dropout) == (0, None, 0.5)
    last = vit.encoder.norm(backbone.feature_maps(images)[-1])
    assert_close(numpy(last).reshape(1, 16, -1), numpy(vit.encode(images))[:, 1:])


@every_head
def test_only_mla_leaves_out_the_class_token(head):
    model, images = tiny_setr(head), normal(1, 8, 8, 3)
    before = numpy(model(images))
    model.backbone.class_token.assign(10 * normal(16))
    assert np.array_equal(numpy(model(images)), before) == (head == "mla")


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@every_head
def test_plain_fit_trains_every_head_and_the_file_loads(head, tmp_path):
    model, images = tiny_setr(head), normal(2, 10, 14, 3)
    masks = np.uint8(np.broadcast_to([[[0]], [[2]]], (2, 10, 14)))
    before = numpy(model.auxiliary_heads[-1].weights[0])
    model.compile(keras.optimizers.Adam(1e-2), PixelCrossEntropy(), metrics=["accuracy"])
    assert model.fit(images, masks, epochs=25, verbose=0).history["accuracy"][-1] > 0.95
    assert not np.array_equal(numpy(model.auxiliary_heads[-1].weights[0]), before)
    model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    assert_close(loaded(images), model(images))
    assert_close(loaded.adapted(auxiliary=False)(images), model(images))
    assert tuple(loaded.adapted(5, image_size=24)(images).shape) == (2, 10, 14, 5)


def test_the_folded_norm_computes_what_the_norm_does():
    stage, maps = tiny_setr().decoder.stages[0], normal(2, 4, 5, 16)
    for seed, weight in enumerate(stage.weights):
        weight.assign(weight + 0.2 * normal(*weight.shape, seed=seed))
    convolved = keras.ops.conv(maps, stage.kernel, padding="same") + stage.bias
    assert_close(stage(maps), keras.ops.relu(stage.norm(convolved)))


@every_head
def test_mixed_precision_gives_float32_logits(head):
    for logits in tiny_setr(head, dtype="mixed_bfloat16")(normal(2, 9, 8, 3), training=True):
        assert keras.backend.standardize_dtype(logits.dtype) == "float32"
        assert np.isfinite(numpy(logits)).all()


def test_any_keras_backbone_trains_adapts_and_saves(tmp_path):
    images = keras.Input((None, None, 3))
    backbone = keras.Model(images, keras.layers.Conv2D(6, 3, 4, "same")(images))
    model, pixels = SETR(3, backbone, channels=8, stages=2), normal(2, 17, 30, 3)
    before = backbone.get_weights()[0]
    model.compile("adam", PixelCrossEntropy())
    model.fit(pixels, np.zeros((2, 17, 30), "uint8"), verbose=0)
    assert not np.array_equal(backbone.get_weights()[0], before)
    model.save(tmp_path / "model.keras")
    for copy in (keras.saving.load_model(tmp_path / "model.keras"), model.adapted()):
        assert copy.backbone is not backbone
        assert_close(copy(pixels), model(pixels))
    assert tuple(model.adapted(num_classes=5)(pixels).shape) == (2, 17, 30, 5)
    with pytest.raises(ValueError, match="MLA fuses a ViT's blocks"):
        SETR(3, backbone, "mla")
