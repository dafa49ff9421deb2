import shutil

import pytest

import keras_transformers as kt
from tests.helpers import noise

IMAGES = [noise(9, 11, seed) for seed in range(8)]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("keras_transformers.runtimes.litert_workers.usable_cores", lambda: 2)


def classes(results):
    return [result["classes"] for result in results]


def test_inputs_that_are_shared_out_keep_their_results_and_order(exports, monkeypatch):
    shared_out = classes(kt.load(exports["litert"]).predict(IMAGES))
    monkeypatch.setattr("keras_transformers.runtimes.litert_workers.MOST_WORKERS", 1)
    assert shared_out == classes(kt.load(exports["litert"]).predict(IMAGES))
    assert len({each[0]["score"] for each in shared_out}) == len(IMAGES)


def test_a_file_that_is_replaced_after_loading_is_not_read_again(exports, tmp_path):
    model = kt.load(shutil.copy(exports["litert"], tmp_path / "a.tflite"))
    (tmp_path / "b").write_bytes(b"another export")
    (tmp_path / "b").replace(tmp_path / "a.tflite")
    assert classes(model.predict(IMAGES)) == classes(kt.load(exports["litert"]).predict(IMAGES))
