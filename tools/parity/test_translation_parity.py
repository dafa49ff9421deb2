"""`make parity`: translation checkpoints against transformers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import keras_transformers as kt
from tests.checkpoints.test_translation_import import check_marian_text, check_model
from tests.helpers import SHARED_DATA

NEWS = SHARED_DATA / "wmt-newstest" / "en-de" / "newstest2014.en"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    script = Path(__file__).with_name("write_translation_references.py")
    command = [os.environ["PEERS_PYTHON"], script, folder, *([NEWS] if NEWS.is_file() else [])]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return folder


@pytest.mark.parametrize("name", ["marian", "t5"])
def test_random_checkpoints(folder, name):
    print(f"\nrandom {name}: logits differ by {check_model(folder / name):.1e}", end="")


def test_marians_tokenizer(folder):
    check_marian_text(folder / "marian")


@pytest.mark.skipif(not NEWS.is_file(), reason="the real data sets are absent")
@pytest.mark.parametrize("hub_id", ["google-t5/t5-small", "google/flan-t5-small"])
def test_published_checkpoints(folder, hub_id):
    reference = np.load(folder / f"{hub_id.partition('/')[2]}.npz")
    translator = kt.load(hub_id, source="en", target="de", beam_size=1)
    logits = translator.model((reference["source"], reference["target"]))
    difference = np.abs(logits - reference["logits"]).max()
    sentences = NEWS.read_text("utf-8").split("\n")[: len(reference["greedy"])]
    same = [result["text"] for result in translator.predict(sentences)] == reference["greedy"]
    print(f"\n{hub_id}: logits differ by {difference:.1e}", end="")
    print(f"; {same.sum()} of {len(same)} greedy translations are the same", end="")
    assert difference <= 1e-3 and same.mean() >= 0.99
