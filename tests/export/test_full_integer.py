"""`--for npu`. LiteRT's integer kernels on the CPU stand in for an NPU's."""

import shutil

import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

import keras_transformers as kt
from keras_transformers.export import litert
from keras_transformers.export.integer_plan import COARSENESSES, PRODUCTS
from tests.export.families import small
from tests.helpers import COLOURS, normal

Op, Type = schema.BuiltinOperator, schema.TensorType


def input_types(path, kinds):
    model = flatbuffer_utils.read_model(str(path))
    return [
        graph.tensors[op.inputs[0]].type
        for graph in model.subgraphs
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].builtinCode in kinds
    ]


def test_a_vit_computes_its_products_in_integers_and_keeps_its_score(run_folder, colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    for index in range(6):
        (data / f"train/red/{index}.jpg").write_text("no picture")
    report = kt.load(run_folder).export(tmp_path / "a.tflite", device="npu", data=data)
    assert report["top1"] == report["source_top1"] == 1 and report["precision"] == "int8"
    assert set(input_types(report["path"], {*PRODUCTS, Op.SOFTMAX})) == {Type.INT8}
    model = flatbuffer_utils.read_model(report["path"])
    makers = {op.outputs[0]: op for op in model.subgraphs[0].operators}
    kinds = {at: model.operatorCodes[op.opcodeIndex].builtinCode for at, op in makers.items()}
    sums = [makers[at].inputs[0] for at in makers if kinds[at] == Op.RSQRT]
    assert sums and {(kinds[at], kinds[makers[at].inputs[0]]) for at in sums} == {(Op.ADD, Op.MEAN)}
    assert report["share_of_products"]["int8"] == 1


def test_int16_takes_over_only_where_int8_collapses(colours, tmp_path):
    """One channel of a hidden layer is hundreds of times the others, and is not read."""
    layers = [keras.layers.DepthwiseConv2D(4, 4), keras.layers.Flatten()]
    layers += [keras.layers.Dense(512, "relu"), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((4, 4, 3)), *layers])
    hidden, last = np.tile(np.eye(3), 171)[:, :512], np.tile(np.eye(3)[::-1], 171).T[:512] / 20
    last[0] = 0
    layers[0].set_weights([np.full((4, 4, 3, 1), 1 / 16), normal(3) / 100])
    layers[2].set_weights([hidden, 900 * np.eye(512)[0]])
    layers[3].set_weights([last, np.zeros(3)])
    source = kt.load(kt.tasks.Classification(model, COLOURS, 4))
    report = source.export(tmp_path / "a.tflite", device="npu", data=colours)
    assert input_types(report["path"], PRODUCTS) == [Type.INT8, Type.INT16, Type.INT16]
    assert report["top1"] == 1 and report["difference"] < 0.02


@pytest.mark.slow
def test_a_translator_keeps_its_score_and_stores_its_table_once(translator, numbers, tmp_path):
    report = translator.export(tmp_path / "a.tflite", device="npu", data=numbers)
    assert report["bleu"] >= report["source_bleu"] - 0.5 and report["source_bleu"] > 95
    assert report["share_of_products"]["float32"] < 0.1
    buffers = flatbuffer_utils.read_model(report["path"]).buffers
    table = np.prod(translator.model.embedding.table.shape)
    assert [len(x.data) for x in buffers if x.data is not None and len(x.data) >= table] == [table]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["detr", "deformable", "two stages", "setr pup", "setr mla"])
@pytest.mark.parametrize(
    ("coarseness", "limit"), [(COARSENESSES[0], 0.1), (COARSENESSES[-1], 0.05)]
)
def test_coordinates_stay_in_float(
    vocabulary, squares, scenes, tmp_path, monkeypatch, name, coarseness, limit
):
    monkeypatch.setattr(litert, "COARSENESSES", [coarseness])
    source = small(name, vocabulary)
    options = {"data": scenes} if "setr" in name else {"data": squares, "size": (48, 64)}
    report = source.export(tmp_path / "a.tflite", device="npu", max_drop=0.05, **options)
    assert report["difference"] < limit and report["share_of_products"]["float32"] < 0.5
    assert set(input_types(report["path"], {Op.FLOOR, Op.SIN})) <= {Type.FLOAT32}


@pytest.mark.slow
def test_a_mask_works_though_no_calibration_image_was_padded(vocabulary, squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data", ignore=shutil.ignore_patterns("train"))
    for upright in (0, 4, 8):
        for path in data.glob(f"*/val/{upright}.*"):
            path.unlink()
    source, path = small("detr", vocabulary), tmp_path / "a.tflite"
    source.export(path, device="npu", data=data, size=(48, 64), max_drop=1)
    # The encoder's attention, and the cross-attention of the decoder's two blocks.
    assert input_types(path, {Op.SOFTMAX}).count(Type.FLOAT32) == 3
