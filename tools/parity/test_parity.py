"""`make parity`: our outputs against those of transformers, timm and PyTorch."""

import os
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import keras_transformers as kt

PHOTOGRAPH = Path(str(resources.files("sklearn.datasets.images") / "china.jpg"))
PUBLISHED = {"vit": "google/vit-base-patch16-224", "dinov2": "facebook/dinov2-small"}
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, script = (
        tmp_path_factory.mktemp("peers"),
        Path(__file__).with_name("write_references.py"),
    )
    process = subprocess.run(
        [os.environ["PEERS_PYTHON"], script, folder, PHOTOGRAPH], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return folder


def check(name, found, expected, tolerance=TOLERANCE):
    assert tuple(found.shape) == expected.shape
    difference = np.abs(np.asarray(found) - expected).max()
    print(
        f"\n{name}: differs by {difference:.1e}, on values up to {np.abs(expected).max():.1f}",
        end="",
    )
    assert difference <= tolerance


@pytest.fixture(scope="module", params=[*PUBLISHED, "vit_pooler", "vit_tanh", "dinov2_swiglu"])
def checkpoint(folder, request):
    name = request.param
    return name, kt.load(PUBLISHED.get(name, folder / name)).model, np.load(folder / f"{name}.npz")


@pytest.mark.parametrize("case", ["square", "wide"])
def test_outputs_match_transformers(checkpoint, case):
    name, model, reference = checkpoint
    found = model(reference[f"{case}/images"])
    check(f"{name}, {case}, outputs", found, reference[f"{case}/outputs"])


@pytest.mark.parametrize("case", ["square", "wide"])
def test_tokens_match_transformers(checkpoint, case):
    name, model, reference = checkpoint
    # A few patch tokens of the trained models amplify rounding: transformers in float32 is
    # further than 1e-4 from itself in float64. That distance is then the limit.
    limit = max(TOLERANCE, reference[f"{case}/rounding"])
    found = model.encode(reference[f"{case}/images"])
    check(f"{name}, {case}, tokens (limit {limit:.1e})", found, reference[f"{case}/tokens"], limit)


@pytest.mark.parametrize("name", PUBLISHED)
def test_preprocessing_matches_transformers(folder, name):
    task = kt.load(PUBLISHED[name]).task
    found = task.preprocess(np.array([PHOTOGRAPH.read_bytes()], object))["images"]
    difference = np.abs(found - np.load(folder / f"{name}.npz")["square/images"])
    levels = np.round(difference * task.preprocessing.std * 255)
    print(
        f"\n{name}: {np.mean(levels > 0):.2%} of pixel values differ, by up to {levels.max():.0f}",
        end="",
    )
    # Each of a resize's two passes may round a tie the other way.
    assert levels.max() <= 2 and np.mean(levels > 0) < 0.02


@pytest.mark.parametrize(
    "method", ["bilinear_aligned", "bilinear", "bicubic", "bicubic_antialiased"]
)
def test_resized_positions_match_pytorch(folder, method):
    reference = np.load(folder / "grids.npz")
    layer = kt.layers.PositionalEncoding("learned_2d", grid_size=(7, 9), resize_method=method)
    layer.build((None, None, None, 3))
    layer.set_weights([reference["grid"]])
    check(method, layer(np.zeros((1, 12, 4, 3), "float32"))[0], reference[method])


def load(layer, state, name):
    """A dense layer, a convolution or a norm from a PyTorch module."""
    weight = state[f"{name}.weight"]
    layer.set_weights(
        [weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T, state[f"{name}.bias"]]
    )


def load_attention(attention, state, fused, output):
    parts = attention.query_dense, attention.key_dense, attention.value_dense
    weights, biases = (np.split(state[fused + kind], 3) for kind in ("weight", "bias"))
    for dense, weight, bias in zip(parts, weights, biases, strict=True):
        dense.set_weights([weight.T, bias])
    load(attention.output_dense, state, output)


@pytest.mark.parametrize("name", ["post_norm", "pre_norm"])
def test_encoder_and_decoder_match_pytorch(folder, name):
    state, L = np.load(folder / f"{name}.npz"), kt.layers
    options = {"norm_first": name == "pre_norm", "norm_epsilon": 1e-5}
    encoder = L.Encoder(L.EncoderBlock(4, 32, **options), 2, final_norm=True)
    decoder = L.Decoder(L.DecoderBlock(4, 32, **options), 2, final_norm=True)
    decoder(state["target"], encoder(state["source"]))
    for side, stack in {"encoder": encoder, "decoder": decoder}.items():
        load(stack.norm, state, f"{side}.norm")
        for index, block in enumerate(stack.blocks):
            at = f"{side}.layers.{index}."
            attentions = {"self_attn": block.attention}
            residuals = [block.attention_residual, block.feed_forward_residual]
            if side == "decoder":
                attentions["multihead_attn"] = block.cross_attention
                residuals.insert(1, block.cross_attention_residual)
            for key, attention in attentions.items():
                load_attention(attention, state, f"{at}{key}.in_proj_", f"{at}{key}.out_proj")
            for number, residual in enumerate(residuals, 1):
                load(residual.norm, state, f"{at}norm{number}")
            load(block.feed_forward.hidden_dense, state, f"{at}linear1")
            load(block.feed_forward.output_dense, state, f"{at}linear2")
    memory = encoder(state["source"], mask=state["mask"])
    check(name, decoder(state["target"], memory, memory_mask=state["mask"]), state["outputs"])


def test_the_hybrid_matches_timm(folder):
    state = np.load(folder / "hybrid.npz")
    model = kt.models.ViT.from_preset("vit_r50_b16", depth=1, num_classes=5, activation="gelu")

    def load_conv(conv, kernel, norm):
        conv.kernel.assign(state[f"patch_embed.backbone.{kernel}.weight"].transpose(2, 3, 1, 0))
        load(conv.norm, state, f"patch_embed.backbone.{norm}")

    load_conv(model.stem.root, "stem.conv", "stem.norm")
    for unit in model.stem.units:
        at = "stages.{1}.blocks.{3}.".format(*unit.name.split("_"))
        for number, conv in enumerate((unit.reduce, unit.spatial, unit.expand), 1):
            load_conv(conv, f"{at}conv{number}", f"{at}norm{number}")
        if unit.shortcut is not None:
            load_conv(unit.shortcut, f"{at}downsample.conv", f"{at}downsample.norm")
    (block,) = model.encoder.blocks
    load_attention(block.attention, state, "blocks.0.attn.qkv.", "blocks.0.attn.proj")
    for layer, name in [
        (model.patches.projection, "patch_embed.proj"),
        (block.attention_residual.norm, "blocks.0.norm1"),
        (block.feed_forward_residual.norm, "blocks.0.norm2"),
        (block.feed_forward.hidden_dense, "blocks.0.mlp.fc1"),
        (block.feed_forward.output_dense, "blocks.0.mlp.fc2"),
        (model.encoder.norm, "norm"),
        (model.head, "head"),
    ]:
        load(layer, state, name)
    model.class_token.assign(state["cls_token"][0, 0])
    model.class_position.assign(state["pos_embed"][0, 0])
    model.grid_positions.table.assign(state["pos_embed"][0, 1:].reshape(14, 14, -1))
    check("hybrid", model(state["images"]), state["outputs"])
