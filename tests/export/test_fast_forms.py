"""The forms that an export takes for speed give what the model gives."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import keras_transformers as kt
from keras_transformers.export.flatbuffer import Flatbuffer, Op
from tests.export.families import small
from tests.helpers import noise


def test_a_bfloat16_saved_model_gives_back_its_weights_rounded(vocabulary, tmp_path):
    source = small("vit", vocabulary)
    source.export(tmp_path / "a", precision="bfloat16")
    for found, own in zip(kt.load(tmp_path / "a").model.weights, source.model.weights, strict=True):
        np.testing.assert_allclose(found.numpy(), own.numpy(), rtol=2**-8)


@pytest.mark.slow
def test_deformable_detr_compiles_only_in_parts(vocabulary, tmp_path):
    source = small("deformable", vocabulary)
    assert source.export(tmp_path / "a", xla=True, size=(48, 64))["difference"] < 1e-5


@pytest.mark.slow
def test_data_calibrates_a_backbone_for_sizes_that_it_lacks(vocabulary, squares, tmp_path):
    source, path = small("detr", vocabulary), tmp_path / "a.tflite"
    report = source.export(path, precision="int8", device="cpu", data=squares)
    assert report["activations"] == "calibrated int8"
    file = Flatbuffer(path.read_bytes())
    for graph in file.model.subgraphs:
        convolutions = [op for op in graph.operators if file.code(op).builtinCode == Op.CONV_2D]
        kinds = [graph.tensors[op.outputs[0]].type for op in convolutions]
        assert kinds[0] == schema.TensorType.FLOAT32 and set(kinds[1:]) == {schema.TensorType.INT8}
    # None of the data's images is square.
    square = tf.io.encode_png(noise(50, 50))
    inputs = source.task.preprocess(square[None])
    assert source.task.disagreement(inputs, kt.load(path).runtime.network(inputs)) < 0.02
