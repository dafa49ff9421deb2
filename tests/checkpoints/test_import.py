"""Importing small checkpoints written here. `make parity` checks ones that transformers wrote."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import keras_transformers as kt
from tests.helpers import assert_close, noise, normal

WIDTH, CLASSES = 8, 3
CONFIG = {"image_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "layer_norm_eps": 1e-6}
PARTS = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}
ATTENTION = ("attention.query", "attention.key", "attention.value", "output.dense")


def random_weights(family):
    block, (norm1, norm2, first, second) = f"{family}.encoder.layer.0.", PARTS[family]
    modules = {
        f"{family}.embeddings.patch_embeddings.projection": (WIDTH, 3, 4, 4),
        **{f"{block}attention.{name}": (WIDTH, WIDTH) for name in ATTENTION},
        **dict.fromkeys([block + norm1, block + norm2, f"{family}.layernorm"], (WIDTH,)),
        block + first: (16, WIDTH),
        block + second: (WIDTH, 16),
        "classifier": (CLASSES, WIDTH * (2 if family == "dinov2" else 1)),
    }
    shapes = {
        **{f"{name}.weight": shape for name, shape in modules.items()},
        **{f"{name}.bias": shape[:1] for name, shape in modules.items()},
        f"{family}.embeddings.cls_token": (1, 1, WIDTH),
        f"{family}.embeddings.position_embeddings": (1, 5, WIDTH),
    }
    if family == "dinov2":
        shapes |= {f"{block}layer_scale{index}.lambda1": (WIDTH,) for index in (1, 2)}
    return {
        name: 0.4 * normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())
    }


def reference_logits(weights, family, image):
    """The ViT paper's equations 1 to 4, on PyTorch's layout of the weights."""
    w = {
        k.removeprefix(f"{family}.").removeprefix("encoder.layer.0."): v for k, v in weights.items()
    }
    norm1, norm2, first, second = PARTS[family]

    def dense(x, name):
        return x @ w[f"{name}.weight"].reshape(len(w[f"{name}.bias"]), -1).T + w[f"{name}.bias"]

    def norm(x, name):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return standard * w[f"{name}.weight"] + w[f"{name}.bias"]

    patches = image.reshape(2, 4, 2, 4, 3).transpose(0, 2, 4, 1, 3).reshape(4, -1)
    x = np.vstack(
        [w["embeddings.cls_token"][0], dense(patches, "embeddings.patch_embeddings.projection")]
    )
    x = x + w["embeddings.position_embeddings"][0]
    q, k, v = (np.split(dense(norm(x, norm1), f"attention.{name}"), 2, 1) for name in ATTENTION[:3])
    heads = np.hstack([softmax(q[h] @ k[h].T / 2, axis=1) @ v[h] for h in (0, 1)])
    x = x + dense(heads, "attention.output.dense") * w.get("layer_scale1.lambda1", 1)
    hidden = dense(norm(x, norm2), first)
    x = x + dense(hidden * (1 + erf(hidden / 2**0.5)) / 2, second) * w.get(
        "layer_scale2.lambda1", 1
    )
    x = norm(x, "layernorm")
    return dense(np.append(x[0], x[1:].mean(0)) if family == "dinov2" else x[0], "classifier")


def write(folder, weights, family="vit", processor=None, **config):
    labels = {"id2label": {"2": "c", "0": "a", "1": "b"}}
    (folder / "config.json").write_text(
        json.dumps({"model_type": family, **CONFIG, **labels, **config})
    )
    (folder / "preprocessor_config.json").write_text(json.dumps(processor or {"size": 8}))
    if weights:
        save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("family", PARTS)
def test_imported_weights_compute_the_papers_equations(tmp_path, family, capsys):
    weights, image = random_weights(family), normal(8, 8, 3)
    loaded = kt.load(write(tmp_path, weights, family, {"size": 8, "crop_size": 8}))
    assert_close(loaded.model(image[None])[0], reference_logits(weights, family, image))
    assert loaded.task.labels == ["a", "b", "c"]
    assert capsys.readouterr().err == ""


def test_sharded_bfloat16_weights(tmp_path):
    weights = {
        name: value.astype(ml_dtypes.bfloat16) for name, value in random_weights("vit").items()
    }
    for index in (0, 1):
        shard = dict(list(weights.items())[index::2])
        save_file(shard, tmp_path / f"model-0000{index + 1}-of-00002.safetensors")
    rounded, image = (
        {name: value.astype("float32") for name, value in weights.items()},
        normal(8, 8, 3),
    )
    found = kt.load(write(tmp_path, None)).model(image[None])[0]
    assert_close(found, reference_logits(rounded, "vit", image))


def test_the_checkpoints_preprocessing_is_followed(tmp_path):
    processor = {
        "size": {"height": 8, "width": 8},
        "image_mean": [10, 20, 30],
        "image_std": 50,
        "do_rescale": False,
    }
    weights, pixels = random_weights("vit"), noise(8, 8)
    (result,) = kt.load(write(tmp_path, weights, processor=processor)).predict(pixels)
    expected = softmax(reference_logits(weights, "vit", (pixels - np.array([10, 20, 30])) / 50))
    assert {c["label"]: c["score"] for c in result["classes"]} == pytest.approx(
        dict(zip("abc", expected, strict=True)), abs=1e-5
    )


def test_every_weight_is_used_or_reported(tmp_path, capsys):
    kt.load(write(tmp_path, {**random_weights("vit"), "vit.embeddings.mask_token": normal(8)}))
    assert "1 weight(s) not used: 'vit.embeddings.mask_token'" in capsys.readouterr().err
    weights = random_weights("vit")
    del weights["vit.layernorm.bias"]
    with pytest.raises(kt.UserError, match=r"lacks the weight vit\.layernorm\.bias"):
        kt.load(write(tmp_path, weights))


@pytest.mark.slow
def test_a_backbone_cannot_predict_but_can_be_tuned(tmp_path, recipe_file, colours, capsys):
    weights = {
        k.removeprefix("vit."): v for k, v in random_weights("vit").items() if "classifier" not in k
    }
    folder = write(tmp_path, weights)
    with pytest.raises(kt.UserError, match="without a classifier"):
        kt.load(folder).predict(noise(8, 8))
    tuned = kt.train(
        recipe_file,
        colours,
        tmp_path / "run",
        start_from=folder,
        overrides={"model.options": {}, "training.steps": 90},
    )
    assert "Added a new head for the 3 classes" in capsys.readouterr().err
    assert tuned.evaluate(colours)["top1"] == 1


def test_pickled_weights_are_never_read(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"anything")
    with pytest.raises(kt.UserError, match=r"(?s)no model.safetensors.*save_pretrained"):
        kt.load(write(tmp_path, None))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "model_type 'swin'"),
        ({"image_size": 12}, "has 5 positions"),
        ({"hidden_act": "mish2"}, "activation 'mish2'"),
        ({"num_hidden_layers": 2}, r"lacks the weight vit\.encoder\.layer\.1"),
    ],
)
def test_a_config_that_does_not_fit_is_explained(tmp_path, config, message):
    with pytest.raises(kt.UserError, match=message):
        kt.load(write(tmp_path, random_weights("vit"), **config))


def test_a_cut_off_download_is_named(tmp_path):
    path = write(tmp_path, random_weights("vit")) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(kt.UserError, match=r"model\.safetensors is damaged"):
        kt.load(tmp_path)


def test_a_hub_id_fetches_no_pickle_and_no_code(tmp_path, monkeypatch):
    requests = []

    def snapshot_download(hub_id, allow_patterns):
        requests.append((hub_id, allow_patterns))
        return write(tmp_path, random_weights("vit"))

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert kt.load("someone/tiny-vit").task.labels == ["a", "b", "c"]
    ((hub_id, patterns),) = requests
    assert hub_id == "someone/tiny-vit"
    inert = (".json", ".safetensors", ".spm", "spiece.model")
    assert all(pattern.endswith(inert) for pattern in patterns)
