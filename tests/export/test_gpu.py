"""LiteRT's GPU accelerator, on any Vulkan driver. `make test-full` sets up a software one."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformers as kt
from keras_transformers import layers as L
from tests.export.families import FAMILIES, small, vit
from tests.helpers import COLOURS, normal, numpy, randomize
from tools.litert_gpu import on_gpu

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="no Vulkan driver is named"),
]


def masked_encoder_decoder():
    images = keras.Input((16, 24, 3))
    tokens = L.PositionalEncoding()(L.PatchEmbedding(4, 16)(images))
    padding = keras.ops.mean(tokens, axis=-1) > 0.3
    memory = L.Encoder(L.EncoderBlock(2, 32), 1)(tokens, mask=padding)
    decoded = L.Decoder(L.DecoderBlock(2, 32), 1)(tokens[:, :5], memory, memory_mask=padding)
    return randomize(keras.Model(images, keras.layers.Dense(3)(keras.layers.Flatten()(decoded))))


MODELS = {
    "class token": vit,
    "dinov2": lambda: vit(pooling="token_and_mean", layer_scale=1.0, activation="gelu"),
    "mean": lambda: vit(pooling="mean", positions="sine_2d"),
    "hybrid": lambda: vit(resnet_stages=(1, 1), patch_size=1),
    "masks": masked_encoder_decoder,
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("precision", "batch_size"), [("float32", 1), ("float32", 2), ("float16", 1), ("int8", 1)]
)
def test_runs_wholly_on_the_gpu_and_agrees(tmp_path, name, precision, batch_size):
    model, path, images = MODELS[name](), tmp_path / "a.tflite", normal(batch_size, 16, 24, 3)
    task = kt.tasks.Classification(model, COLOURS, (16, 24))
    kt.load(task).export(path, precision=precision, batch_size=batch_size)
    expected = numpy(model(images))
    scale = max(np.abs(expected).max(), 1)
    limit = {"float32": 1e-5, "float16": 3e-3, "int8": 3e-2}[precision]
    for enforce_f32, atol in ((True, limit), (False, limit + 2e-2)):
        found = on_gpu(path, enforce_f32).network({"images": images})["logits"]
        np.testing.assert_allclose(found, expected, atol=atol * scale)


def check_agrees(source, path, raw, limits):
    """By the measure of the export's own check, in the GPU's float32 and in its float16."""
    inputs = source.preprocess(tf.constant(raw))
    for enforce_f32, limit in zip((True, False), limits, strict=True):
        difference = source.disagreement(inputs, on_gpu(path, enforce_f32).network(inputs))
        assert difference <= limit, enforce_f32


@pytest.mark.parametrize("name", list(FAMILIES)[1:])
@pytest.mark.parametrize(
    ("precision", "limits"),
    [("float32", (1e-4, 2e-2)), ("float16", (1e-2, 2e-2)), ("int8", (5e-2, 5e-2))],
)
def test_every_family_runs_wholly_on_the_gpu(vocabulary, tmp_path, name, precision, limits):
    source, path = small(name, vocabulary), tmp_path / "a.tflite"
    size = (48, 64) if source.task.kind == "detection" else None
    # Only a translator has to be told what it is for.
    device = "gpu" if source.task.kind == "translation" or precision == "float32" else None
    source.export(path, precision=precision, device=device, size=size)
    task = source.task.at_size(size) if size else source.task
    check_agrees(task, path, task.sample_inputs(2), limits)


def test_activations_whose_squares_overflow_float16_are_normed(tmp_path):
    model = vit()
    model.patches.projection.kernel.assign(model.patches.projection.kernel * 1000)
    task = kt.tasks.Classification(model, COLOURS, 16)
    kt.load(task).export(tmp_path / "a.tflite")
    check_agrees(task, tmp_path / "a.tflite", task.sample_inputs(2), (1e-4, 2e-2))
