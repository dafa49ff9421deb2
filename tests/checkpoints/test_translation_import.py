"""The samples and their outputs are transformers' own; tools/parity has the script for them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

import keras_transformers as kt
from keras_transformers import UserError
from tests.helpers import write_pairs

SAMPLES = Path(__file__).parent / "samples"


def check_model(folder):
    reference, task = np.load(folder / "outputs.npz"), kt.load(folder).task
    logits = task.model((reference["source"], reference["target"]))
    difference = np.abs(logits - reference["logits"]).max()
    assert difference <= 1e-4
    found = task.configured(beam_size=1, max_length=12).search(reference["source"])
    for ids, (length,), greedy in zip(
        found["target_ids"], found["lengths"], reference["greedy"], strict=True
    ):
        assert ids[0, :length].numpy().tolist() == greedy[greedy != task.model.pad_id].tolist()
    return difference


def check_marian_text(folder):
    reference, task = np.load(folder / "outputs.npz"), kt.load(folder, target="nl").task
    texts = json.loads((folder / "texts.json").read_text())
    source = task.preprocess(tf.constant(texts["english"]))["source_ids"]
    np.testing.assert_array_equal(source, reference["source"])
    german, _ = task.encoding.framed(task.vocabulary.encode(texts["german"], True), True)
    np.testing.assert_array_equal(german, reference["german"])
    decoded = task.vocabulary.decode(reference["greedy"].astype("int32")).numpy()
    assert [text.decode() for text in decoded] == texts["greedy"]


@pytest.mark.parametrize("name", ["marian", "t5"])
def test_logits_and_greedy_output_are_transformers(name, capsys):
    check_model(SAMPLES / name)
    assert "not used" not in capsys.readouterr().err


def test_marians_tokenizer_is_transformers():
    check_marian_text(SAMPLES / "marian")


def test_the_languages_pick_t5s_prefix():
    model = kt.load(SAMPLES / "t5")
    with pytest.raises(UserError, match=r"en to de, en to nl\. Choose with --source and --target"):
        model.predict("the rain")
    with pytest.raises(UserError, match="and not en to fr"):
        model.configured(source="en", target="fr")
    task = model.configured(source="en", target="nl").task
    ids = task.preprocess(tf.constant(["the rain"]))["source_ids"]
    assert task.vocabulary.decode(ids).numpy() == b"a cat the rain"


@pytest.mark.parametrize("name", ["served", "a.tflite"])
@pytest.mark.slow
def test_a_marian_export_has_its_vocabulary_and_its_pair_built_in(tmp_path, name):
    model = kt.load(SAMPLES / "marian", target="nl", max_length=32, extra_length=3)
    model.export(tmp_path / name)
    sentences = ["a cat sings", "", "the warm rain at night"]
    found, expected = kt.load(tmp_path / name).predict(sentences), model.predict(sentences)
    assert found == [{**e, "score": pytest.approx(e["score"], abs=1e-4)} for e in expected]
    with pytest.raises(UserError, match="translates en to nl, and not any to de"):
        kt.load(tmp_path / name, target="de")


def test_incomplete_and_unsupported_checkpoints(tmp_path):
    folder = shutil.copytree(SAMPLES / "marian", tmp_path / "marian")
    (folder / "target.spm").unlink()
    with pytest.raises(UserError, match=r"has no target\.spm"):
        kt.load(folder)
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {"lm_head.weight": np.ones(3, "float32")}, folder / "model.safetensors")
    with pytest.raises(UserError, match="separate embeddings"):
        kt.load(folder)


@pytest.mark.slow
def test_marian_is_fine_tuned_on_what_its_vocabulary_can_spell(tmp_path):
    def tune(name, target_text):
        data = write_pairs(tmp_path / name, "all", [("the old boat", target_text)] * 4)
        changes = {"training.steps": 150, "training.validations": 1, "model.options.dropout": 0.0}
        changes |= {"optimizer.learning_rate": 1e-2, "training.precision": "float32"}
        options = {"start_from": SAMPLES / "marian", "overrides": changes}
        kt.train("translation/transformer_finetune", data, data / "run", target="de", **options)
        return kt.load(data / "run")

    with pytest.raises(UserError, match="lacks the characters of"):
        tune("russian", "лодка")
    assert tune("german", "das alte Boot").predict("the old boat")[0]["text"] == "das alte Boot"
