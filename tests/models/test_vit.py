import keras
import numpy as np
import pytest

from keras_transformers.models import PRESETS, ViT
from tests.helpers import TINY, assert_close, normal, numpy, run_python, tiny_vit

# From the tests of google-research/vision_transformer: 224 pixels, 1000 classes.
PARAMETERS = {
    "vit_ti16": 5_717_416,
    "vit_s16": 22_050_664,
    "vit_b16": 86_567_656,
    "vit_b32": 88_224_232,
    "vit_l16": 304_326_632,
    "vit_l32": 306_535_400,
    "vit_h14": 632_045_800,
    "vit_r50_b16": 98_659_112,
    # Ours, by arithmetic: patches, class token and positions, blocks, norm, head.
    "vit_micro4": 49 * 64 + 66 * 64 + 4 * (12 * 64**2 + 13 * 64) + 2 * 64 + 65 * 1000,
}
VARIANTS = {
    "token": {},
    "mean": {"pooling": "mean", "positions": "sine_2d", "representation_dim": 5},
    "both": {"pooling": "token_and_mean", "layer_scale": 0.5, "gated": True, "dropout": 0.1},
    "hybrid": {"resnet_stages": (1, 1), "patch_size": 1},
}
every_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


@pytest.mark.parametrize("name", PRESETS["ViT"])
def test_parameter_count(name):
    with keras.StatelessScope(initialize_variables=False):
        assert ViT.from_preset(name).count_params() == PARAMETERS[name]
    # The scope has left these weights waiting for their values.
    keras.backend.clear_session()


@every_variant
def test_any_image_size_in_one_functional_model(options):
    model, images = tiny_vit(**options), keras.Input((None, None, 3))
    wrapped = keras.Model(images, model(images))
    assert wrapped.output_shape == (None, 3)
    for size in [(16, 16), (24, 40), (19, 33), (8, 64)]:
        inputs = normal(2, *size, 3)
        assert_close(wrapped.predict_on_batch(inputs), model(inputs), atol=2e-5)


def test_the_class_token_shortcut_equals_the_whole_encoder():
    model, images = tiny_vit(), normal(2, 16, 24, 3)
    tokens = model.encode(images)
    assert tuple(tokens.shape) == (2, 1 + 4 * 6, 16)
    assert_close(model(images), model.head(tokens[:, 0]))


@every_variant
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_learns_with_plain_fit(options, policy):
    labels = np.arange(12) % 3
    images = 0.2 * normal(12, 16, 16, 3) + np.eye(3, dtype="float32")[labels][:, None, None]
    model = ViT(**{**TINY, **options}, num_classes=3, image_size=16, dtype=policy)
    assert not numpy(model(images)).any()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(5e-3), loss)
    model.fit(np.tile(images, (40, 1, 1, 1)), np.tile(labels, 40), batch_size=12, verbose=0)
    assert (numpy(model(images)).argmax(axis=1) == labels).all()


@pytest.mark.slow
def test_keras_files_load_in_a_fresh_process(tmp_path):
    images = normal(2, 16, 24, 3)
    np.save(tmp_path / "images.npy", images)
    models = {name: tiny_vit(**options) for name, options in VARIANTS.items()}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
    script = f"""
import keras, numpy as np, keras_transformers.models
for name in {list(models)}:
    np.save(name, keras.saving.load_model(name + ".keras")(np.load("images.npy")))
"""
    process = run_python("-c", script, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    for name, model in models.items():
        assert_close(np.load(tmp_path / f"{name}.npy"), model(images), atol=1e-6)


def test_adapting_keeps_the_backbone_and_starts_a_new_head():
    model, images = tiny_vit(representation_dim=5), normal(2, 24, 32, 3)
    adapted = model.adapted(num_classes=7, image_size=(24, 32), dropout=0.1)
    assert_close(adapted.encode(images), model.encode(images))
    assert tuple(adapted.grid_positions.table.shape) == (6, 8, 16)
    assert_close(adapted(images), np.zeros((2, 7)))
    assert_close(model.adapted(dropout=0.1)(images), model(images))
    with pytest.raises(ValueError, match="no longer fit"):
        model.adapted(width=32)
    with pytest.raises(ValueError, match="no longer fit"):
        model.adapted(depth=1)


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(ValueError, match="vit_b16"):
        ViT.from_preset("vit_b17")


@every_variant
def test_tokens_in_a_functional_model(options):
    model, images, inputs = tiny_vit(**options), keras.Input((16, 24, 3)), normal(2, 16, 24, 3)
    wrapped = keras.Model(images, model.encode(images))
    assert wrapped.output_shape[1:] == tuple(model.encode(inputs).shape[1:])
    assert wrapped.count_params() == model.count_params()
    assert_close(wrapped(inputs), model.encode(inputs))
