"""Every family on a model server: the real one where it is present, and always a stand-in."""

import base64
import concurrent.futures
import json
import re
import shutil
import subprocess
import urllib.error

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_transformers as kt
from tests.export.families import small
from tests.export.servers import SERVICE, serving
from tests.helpers import REPOSITORY, SHARED_DATA, encode, noise

JSON_TYPES = {tf.float32, tf.int32, tf.int64, tf.uint8, tf.bool, tf.string}
NAMES = ["vit", "detr", "deformable", "setr pup", "transformer"]
every_family = pytest.mark.parametrize("name", [name.split()[0] for name in NAMES])


def assert_obeys_the_rules(folder):
    (graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    for name in ("serving_default", "tensors", "network"):
        signature = graph.signature_def[name]
        for each in (*signature.inputs.values(), *signature.outputs.values()):
            assert tf.as_dtype(each.dtype) in JSON_TYPES and each.WhichOneof("encoding") == "name"
            assert each.tensor_shape.dim[0].size == -1, (name, each)
        # Requests whose other axes differ cannot share a batch.
        sides = [
            axis.size for each in signature.inputs.values() for axis in each.tensor_shape.dim[1:]
        ]
        assert name == "network" or -1 not in sides


def check_curl(server, report, raw, folder):
    (folder / "photo.jpg").write_bytes(raw)
    command = server.at_its_ports(report["curl"]).replace("curl ", "curl --noproxy 127.0.0.1 ")
    process = subprocess.run(["sh", "-c", command], capture_output=True, cwd=folder, check=True)
    return json.loads(process.stdout)["predictions"]


def test_the_shipped_settings_batch_without_padding_and_stay_on_this_machine():
    lines = (REPOSITORY / "saved_models/batching.config").read_text().splitlines()
    assert not any(line.startswith("pad_variable_length_inputs") for line in lines)
    assert "--enable_batching=true" in SERVICE["command"]
    assert all(port.startswith("127.0.0.1:") for port in SERVICE["ports"])


def test_the_printed_command_and_the_manuals_clients_work(exports, colours, tmp_path, monkeypatch):
    source, repository = kt.load(exports["saved-model"]), tmp_path / "saved_models"
    report = source.export(repository / "it's $(odd)")
    shutil.copytree(exports["saved-model"], repository / "photos")
    source.export(repository / "photos")
    assert_obeys_the_rules(repository / "photos/2")
    page, raw = (REPOSITORY / "docs/serving.md").read_text(), colours / "validation/red/0.jpg"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving("this TensorFlow", repository, tmp_path) as server:
        assert check_curl(server, report, raw.read_bytes(), tmp_path)[0]["labels"][0] == "red"
        rest, grpc = (server.at_its_ports(x) for x in re.findall(r"(?s)```python\n(.*?)```", page))
        for client in (rest, grpc):
            exec(client, names := {})
            assert names["best"] == "red"
        with pytest.raises(urllib.error.HTTPError, match="400"):
            server.predict("photos", [raw.read_bytes(), b"no picture"])
        assert server.predict("photos", [raw.read_bytes()])[0]["labels"][0] == "red"


@pytest.fixture(scope="module")
def repository(vocabulary, tmp_path_factory):
    """The folder, and each model's source and report."""
    root, sources = tmp_path_factory.mktemp("saved_models"), {}
    root.chmod(0o755)
    for family in NAMES:
        source, name = small(family, vocabulary), family.split()[0]
        sources[name] = source, source.export(root / name)
    sources["half"] = (
        sources["vit"][0],
        sources["vit"][0].export(root / "half", precision="bfloat16"),
    )
    return root, sources


@pytest.fixture(scope="module", params=["TensorFlow 2.20", "binary", "container"])
def server(request, repository, tmp_path_factory):
    with serving(request.param, repository[0], tmp_path_factory.mktemp("server")) as running:
        yield running


def assert_rows_equal(rows, expected, atol=1e-3):
    for name, values in expected.items():
        found = [row[name] if len(expected) > 1 else row for row in rows]
        if name == "mask_bytes":
            pngs = [base64.b64decode(each["b64"]) for each in found]
            for masks in zip(pngs, values, strict=True):
                assert np.mean(np.not_equal(*map(tf.io.decode_png, masks))) <= 1e-3
        elif values.dtype.kind == "O":
            assert found == np.vectorize(bytes.decode)(values).tolist()
        else:
            np.testing.assert_allclose(found, values, atol=atol, err_msg=name)


def requests_for(source):
    if source.task.kind == "translation":
        return ["one two", "", "fünf three four"]
    return [encode(noise(40, 61), "JPEG"), encode(noise(70, 30, 1)), encode(noise(9, 9), "WEBP")]


@pytest.mark.slow
@every_family
def test_signatures_obey_the_rules_of_rest_and_of_batching(repository, name):
    assert_obeys_the_rules(repository[0] / name / "1")


@pytest.mark.slow
@every_family
def test_requests_give_the_models_results_together_and_apart(server, repository, name, tmp_path):
    source, report = repository[1][name]
    requests = requests_for(source)
    expected = source.runtime.serve(requests)
    assert_rows_equal(server.predict(name, requests), expected)
    with concurrent.futures.ThreadPoolExecutor() as clients:
        apart = clients.map(lambda request: server.predict(name, [request])[0], requests)
    assert_rows_equal(list(apart), expected)
    assert (
        check_curl(server, report, encode(noise(900, 900)), tmp_path)[0].keys() == expected.keys()
    )


@pytest.mark.slow
@every_family
def test_tensors_go_in_and_out(server, repository, name):
    source, _ = repository[1][name]
    inputs, specs = (
        source.task.preprocess(tf.constant(requests_for(source))),
        source.task.fixed_specs(),
    )
    padded = {
        key: np.pad(
            x, [(0, (to or at) - at) for at, to in zip(x.shape, specs[key].shape, strict=True)]
        )
        for key, x in inputs.items()
    }
    rows = [{key: values[at].tolist() for key, values in padded.items()} for at in range(3)]
    assert_rows_equal(server.predict(name, rows, "tensors"), source.runtime.network(inputs))


@pytest.mark.slow
def test_bfloat16_is_served_too(server, repository):
    source, _ = repository[1]["half"]
    scores = source.runtime.serve(requests_for(source))["scores"]
    found = [row["scores"] for row in server.predict("half", requests_for(source))]
    np.testing.assert_allclose(found, scores, atol=2e-2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit", "detr", "setr"])
def test_a_corrupt_image_fails_its_whole_batch_and_no_later_one(server, name):
    good = encode(noise(20, 20), "JPEG")
    for bad in (b"no picture", good[:200]):
        with pytest.raises(urllib.error.HTTPError, match="400"):
            server.predict(name, [good, bad])
    assert len(server.predict(name, [good, good])) == 2


@pytest.mark.slow
def test_the_server_decodes_every_form_as_training_does(server, repository, shared_data):
    images = [path.read_bytes() for path in sorted(SHARED_DATA.glob("image-forms/*/*.*"))]
    for image in images:
        assert_rows_equal(
            server.predict("vit", [image]), repository[1]["vit"][0].runtime.serve([image]), 1e-4
        )
    assert len(images) >= 28
