"""LiteRT's GPU accelerator, on any Vulkan driver. `make test-full` sets up a software one."""

import os

import keras
import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import Options

import keras_transformers as kt
from keras_transformers import layers as L
from keras_transformers.export.litert import write_litert
from keras_transformers.runtimes.litert_signature import BufferedSignature
from tests.helpers import COLOURS, TINY, normal, numpy, randomize, tiny_detector

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="no Vulkan driver is named"),
]


def vit(**options):
    """Wide enough that the converter quantises its kernels."""
    sizes = {**TINY, "width": 64, "hidden_dim": 128, "num_classes": 3, "image_size": 16}
    return randomize(kt.models.ViT(**{**sizes, **options}), scale=0.05)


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


def compiled_for_gpu(path, enforce_f32):
    # With the GPU as the only accelerator, compilation fails unless it takes every op.
    options = Options(
        hardware_accelerators=HardwareAccelerator.GPU,
        gpu_options=GpuOptions(enforce_f32=enforce_f32),
    )
    model = CompiledModel.from_file(str(path), options=options)
    assert model.is_fully_accelerated()
    return model


def on_gpu(path, images, enforce_f32):
    model = compiled_for_gpu(path, enforce_f32)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(images)
    model.run_by_index(0, inputs, outputs)
    return outputs[0].read(3 * len(images), np.float32).reshape(-1, 3)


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
    np.testing.assert_allclose(on_gpu(path, images, True), expected, atol=limit * scale)
    np.testing.assert_allclose(on_gpu(path, images, False), expected, atol=(limit + 2e-2) * scale)


class WithoutSearch(kt.tasks.Translation):
    """LiteRT compiles every signature of a file, and `beam_step` is for the CPU."""

    def litert_signatures(self, batch_size):
        signatures = super().litert_signatures(batch_size)
        return {name: signatures[name] for name in ("encode", "logits_step")}


@pytest.mark.parametrize("positions", ["relative", "sinusoidal"])
@pytest.mark.parametrize(("enforce_f32", "limit"), [(True, 1e-4), (False, 3e-2)])
def test_steps_run_wholly_on_the_gpu(vocabulary, tmp_path, positions, enforce_f32, limit):
    model = kt.models.Transformer(len(vocabulary), 1, 64, 2, 64, positions=positions, max_length=8)
    write_litert(
        WithoutSearch(randomize(model, 0.05), vocabulary), tmp_path / "a.tflite", "float32", 1
    )
    compiled = compiled_for_gpu(tmp_path / "a.tflite", enforce_f32)
    encode, step = (BufferedSignature(compiled, name) for name in ("encode", "logits_step"))
    state = {"source_ids": np.int32([[270, 280, 9, 1, 0, 0, 0, 0]])}
    state |= encode(state) | {"ancestors": np.arange(4).repeat(8).reshape(1, 4, 8)}
    targets = np.random.default_rng(0).integers(3, 290, (4, 3), "int32")
    expected = numpy(model((state["source_ids"].repeat(4, axis=0), targets)))
    for place in range(3):
        state |= step(state | {"step": np.int32([place]), "last_ids": targets[None, :, place]})
        np.testing.assert_allclose(
            state["logits"][0], expected[:, place], atol=limit * np.abs(expected).max()
        )


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (kt.models.DETR, {}),
        (kt.models.DeformableDETR, {}),
        (kt.models.DeformableDETR, {"refine_boxes": True, "two_stage": True}),
    ],
)
def test_detectors_run_wholly_on_the_gpu_in_float32(tmp_path, family, options):
    model = randomize(tiny_detector(family, **options), 0.05)
    kt.load(kt.tasks.Detection(model, COLOURS)).export(tmp_path / "a.tflite", size=(48, 64))
    images, mask = normal(1, 48, 64, 3), np.ones((1, 48, 64), "float32")
    mask[:, 32:] = 0
    detect = BufferedSignature(compiled_for_gpu(tmp_path / "a.tflite", True), "detect_48x64")
    found = detect({"images": images, "mask": mask})
    expected = numpy(keras.tree.flatten(model((images, mask)))[0])[:, -1]
    np.testing.assert_allclose(
        np.concatenate([found["boxes"], found["logits"]], 2), expected, atol=1e-3
    )
