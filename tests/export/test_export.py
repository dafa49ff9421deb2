import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

import keras_transformers as kt
from keras_transformers.export import exporter
from keras_transformers.export.int8_kernels import VERSIONS
from keras_transformers.runtimes import SavedModelRuntime
from tests.helpers import COLOURS, normal, run_example, tiny_vit


@pytest.fixture(scope="module")
def trained(run_folder):
    return kt.load(run_folder)


@pytest.mark.parametrize(
    ("name", "precision"), [("served", "bfloat16"), ("a.tflite", "float16"), ("a.tflite", "int8")]
)
def test_lower_precisions_keep_the_score(trained, colours, tmp_path, name, precision):
    report = trained.export(tmp_path / name, precision=precision, data=colours)
    assert (
        report["top1"]
        == report["source_top1"]
        == kt.load(report["path"]).evaluate(colours)["top1"]
        == 1
    )
    assert 0 < report["difference"] < 0.02
    assert trained.model.compute_dtype == "float32"


def test_lower_precisions_are_smaller(tmp_path):
    model = tiny_vit(width=128, hidden_dim=512, depth=1)
    predictor = kt.load(kt.tasks.Classification(model, COLOURS, 16))
    sizes = [
        predictor.export(tmp_path / "a.tflite", precision=p)["bytes"]
        for p in ("float32", "float16", "int8")
    ]
    np.testing.assert_allclose(np.array(sizes) / sizes[0], [1, 0.5, 0.25], atol=0.06)


def test_a_tflite_is_static_builtin_and_describes_itself(trained, colours, tmp_path):
    path = tmp_path / "a.tflite"
    trained.export(path, size=(24, 32), batch_size=4)
    interpreter = Interpreter(str(path))
    (images,) = interpreter.get_input_details()
    assert images["shape_signature"].tolist() == [4, 24, 32, 3]
    assert interpreter.get_signature_list() == {
        "serving_default": {"inputs": ["images"], "outputs": ["logits"]}
    }
    assert not [op for op in interpreter._get_ops_details() if op["op_name"].startswith("Flex")]
    description = json.loads(zipfile.ZipFile(path).read("keras_transformers.json"))
    assert description["task"]["labels"] == list(COLOURS)
    assert description["task"]["preprocessing"]["size"] == [24, 32]
    assert kt.load(path).evaluate(colours) == {"top1": 1, "top5": 1, "examples": 15}


def test_the_example_classifies_without_tensorflow(exports, trained, colours):
    path = colours / "validation/green/0.jpg"
    best = trained.predict(path)[0]["classes"][0]
    assert run_example(exports["litert"], path) == {
        "label": "green",
        "score": pytest.approx(best["score"], abs=1e-3),
    }


def test_a_saved_model_exports_again_as_the_next_version(exports, colours, tmp_path):
    out = shutil.copytree(exports["saved-model"], tmp_path / "served")
    shutil.copytree(out / "1", out / "9")
    assert kt.load(out).export(out, size=(8, 12), xla=True)["path"] == str(out / "10")
    assert sorted(path.name for path in out.iterdir()) == ["1", "10", "9"]
    assert kt.load(out).task.preprocessing.size == (8, 12)
    kt.load(out / "9").export(tmp_path / "phone", format="litert")
    assert kt.load(tmp_path / "phone/model.tflite").evaluate(colours)["top1"] == 1


@pytest.mark.parametrize(
    ("name", "writer"), [("served", "write_saved_model"), ("a.tflite", "litert_drafts")]
)
def test_an_export_that_disagrees_is_not_written(trained, tmp_path, monkeypatch, name, writer):
    write, other = getattr(exporter, writer), kt.tasks.Classification(tiny_vit(), COLOURS, 16)
    monkeypatch.setattr(exporter, writer, lambda task, *rest: write(other, *rest))
    (tmp_path / "a.tflite").write_text("an earlier export")
    with pytest.raises(kt.UserError, match=r"Nothing was written.*away from the model's"):
        trained.export(tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.tflite"]
    assert (tmp_path / "a.tflite").read_text() == "an earlier export"


def test_a_loss_of_score_is_refused_even_if_the_new_size_causes_it(colours, tmp_path):
    """The model sums its pixels, so at a smaller size its bias wins."""
    layers = [keras.layers.Lambda(lambda x: keras.ops.sum(x, (1, 2))), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((None, None, 3)), *layers])
    layers[1].set_weights([np.eye(3)[::-1], np.array([50, 0, 0])])
    source, path = kt.load(kt.tasks.Classification(model, COLOURS, 16)), tmp_path / "a.tflite"
    with pytest.raises(kt.UserError, match=r"top1 falls from 1.0000 to 0.3333"):
        source.export(path, data=colours, size=(2, 2))
    assert not path.exists()
    report = source.export(path, data=colours, size=(2, 2), max_drop=0.7)
    assert (
        report["source_bytes"] == 48 and min(report["source_latency_ms"], report["latency_ms"]) > 0
    )


def classifier(*layers):
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), *layers, keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    return kt.load(kt.tasks.Classification(model, COLOURS, 4))


def test_a_model_that_int8_really_ruins_is_refused(tmp_path):
    # Two huge weights cancel, and leave int8 no resolution for the ones that matter.
    predictor = classifier(keras.layers.Dense(512))
    kernel = normal(16 * 512, 3) / 50
    kernel[:2] = [[1e3], [-1e3]]
    first = predictor.model.layers[0].kernel
    first.assign(np.concatenate([np.zeros((3, 2)), normal(3, 510)], axis=1))
    predictor.model.layers[-1].kernel.assign(kernel)
    with pytest.raises(kt.UserError, match="int8 export's outputs"):
        predictor.export(tmp_path / "a.tflite", precision="int8")
    assert predictor.export(tmp_path / "a.tflite")["difference"] < 1e-4


def test_a_bfloat16_saved_model_stores_its_kernels_so_and_leaves_the_source_alone(tmp_path):
    predictor = classifier(keras.layers.Dense(512), keras.layers.BatchNormalization())
    before = predictor.model.get_weights()
    predictor.export(tmp_path / "served", precision="bfloat16")
    stored = tf.saved_model.load(str(tmp_path / "served/1")).weights
    assert [x.dtype.name for x in stored] == ["bfloat16"] * 2 + ["float32"] * 4 + ["bfloat16"] * 2
    assert all(map(np.array_equal, predictor.model.get_weights(), before, strict=True))
    for rebuilt, own in zip(kt.load(tmp_path / "served").model.get_weights(), before, strict=True):
        np.testing.assert_allclose(rebuilt, own, rtol=2**-8)


def test_activations_stay_in_float_if_int8_loses_them(tmp_path):
    # One channel is huge and unused, and leaves int8 no resolution for the others.
    predictor = classifier(keras.layers.Dense(512, "relu"))
    predictor.model.layers[0].bias.assign(1e4 * np.eye(512)[0])
    kernel = normal(16, 512, 3)
    kernel[:, 0] = 0
    predictor.model.layers[-1].kernel.assign(kernel.reshape(-1, 3))
    report = predictor.export(tmp_path / "a.tflite", precision="int8")
    assert report["activations"] == "float32" and report["difference"] < 0.02
    assert report["bytes"] < 0.4 * report["source_bytes"]


def test_an_export_whose_postprocessing_is_wrong_is_not_written(trained, tmp_path, monkeypatch):
    serve = SavedModelRuntime.serve

    def with_the_last_ranking_reversed(runtime, raw):
        served = serve(runtime, raw)
        return served | {"scores": np.r_[served["scores"][:-1], served["scores"][-1:, ::-1]]}

    monkeypatch.setattr(SavedModelRuntime, "serve", with_the_last_ranking_reversed)
    with pytest.raises(kt.UserError, match="serves other scores"):
        trained.export(tmp_path / "served")


def test_a_model_that_overflows_float16_is_refused_for_a_gpu(tmp_path):
    predictor = classifier(keras.layers.Dense(8, "relu", name="large"))
    predictor.model.layers[0].kernel.assign(1e6 * normal(3, 8))
    with pytest.raises(kt.UserError, match="overflows the float16"):
        predictor.export(tmp_path / "a.tflite", device="gpu")
    assert predictor.export(tmp_path / "a.tflite", device="cpu")["difference"] < 1e-4


def test_an_op_without_a_builtin_is_named(tmp_path):
    with pytest.raises(kt.UserError, match="'Digamma'"):
        classifier(keras.layers.Lambda(lambda x: tf.math.digamma(x + 3))).export(
            tmp_path / "a.tflite"
        )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("served", {"precision": "int8"}, "takes the precisions 'float32', 'bfloat16'"),
        ("served", {"format": "lite-rt"}, "Did you mean 'litert'"),
        ("served", {"batch_size": 2}, "--batch"),
        ("served", {"max_drop": 0.1}, "needs --data"),
        ("served", {"size": (2, 2)}, "does not take 2x2"),
        ("served", {"device": "gpu"}, "applies to a .tflite"),
        ("a.tflite", {"device": "npu"}, "needs --data"),
        ("a.tflite", {"device": "npu", "precision": "float16"}, "its precision is int8"),
        ("a.tflite", {"device": "gpus"}, "Did you mean 'gpu'"),
        ("a.tflite", {"xla": True}, "SavedModels only"),
        ("a.tflite", {"format": "saved-model"}, "names a file"),
    ],
)
def test_options_that_cannot_work_are_refused(trained, tmp_path, name, options, message):
    with pytest.raises(kt.UserError, match=message):
        trained.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_tflite_cannot_be_exported_again(exports, tmp_path):
    with pytest.raises(kt.UserError, match="Use the run folder"):
        kt.load(exports["litert"]).export(tmp_path / "served")


def test_a_rebuilt_model_is_the_exported_one_or_is_refused(tmp_path):
    normalization, images = keras.layers.Normalization(), normal(2, 4, 4, 3)
    normalization.adapt(images + 3)
    source = classifier(normalization)
    source.export(tmp_path / "a")
    np.testing.assert_allclose(
        kt.load(tmp_path / "a").model(images), source.model(images), atol=1e-6
    )

    @keras.saving.register_keras_serializable("test")
    class Forgetful(keras.Layer):
        factor = 1.0

        def call(self, x):
            return x * self.factor

    layer = Forgetful()
    layer.factor = 9.0
    classifier(layer).export(tmp_path / "b")
    with pytest.raises(kt.UserError, match="gives other results"):
        kt.load(tmp_path / "b").export(tmp_path / "b.tflite")


def test_a_mixed_precision_model_exports_in_float32_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    task = kt.tasks.Classification(tiny_vit(dtype="mixed_float16"), COLOURS, 16)
    assert kt.load(task).export("~/a.tflite")["difference"] < 1e-4
    assert (tmp_path / "a.tflite").is_file() and task.model.compute_dtype == "float16"


class FloatEnds(kt.tasks.Classification):
    float_layers = "/last/"


def test_int8_leaves_the_tasks_float_layers_alone(tmp_path):
    """The two dense layers have equal kernels, which the converter stores once."""
    steps = [keras.layers.Conv2D(48, 4, 4), keras.layers.GlobalMaxPooling2D()]
    steps += [keras.layers.Dense(48, "relu", name=name) for name in ("first", "last")]
    model = keras.Sequential([keras.Input((8, 8, 3)), *steps, keras.layers.Dense(3)])
    steps[3].set_weights(steps[2].get_weights())
    path = tmp_path / "a.tflite"
    assert kt.load(FloatEnds(model, COLOURS, 8)).export(path, precision="int8")["difference"] < 0.02
    stored = flatbuffer_utils.read_model(str(path))
    (graph,) = stored.subgraphs
    kernels = [
        graph.tensors[op.inputs[1]]
        for op in graph.operators
        if stored.operatorCodes[op.opcodeIndex].builtinCode in VERSIONS
    ]
    sizes = [len(stored.buffers[kernel.buffer].data) // np.prod(kernel.shape) for kernel in kernels]
    assert sizes == [1, 1, 4, 4]
