import re
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_transformers as kt
from keras_transformers import UserError
from keras_transformers.tasks import search_litert
from tests.helpers import REPOSITORY, number_pairs, run_example, tiny_transformer

# The last is too long for the signatures of the first length.
SENTENCES = [english for english, _ in number_pairs(6, seed=7)] + ["", "two one " * 17]


@pytest.fixture(scope="module")
def exported(translator, tmp_path_factory):
    root = tmp_path_factory.mktemp("translation_exports")
    translator.export(root / "served")
    translator.export(root / "en-de.tflite")
    return root


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        assert (one["text"], one["truncated"]) == (other["text"], other["truncated"])
        assert one["score"] == pytest.approx(other["score"], abs=1e-4)
        assert_same(one.get("n_best", ()), other.get("n_best", ()))


@pytest.mark.parametrize("name", ["served", "en-de.tflite"])
def test_exports_give_the_models_results(exported, translator, name):
    loaded = kt.load(exported / name, source="en", target="de")
    for options in ({}, {"beam_size": 2, "n_best": 2}):
        assert_same(loaded.predict(SENTENCES, **options), translator.predict(SENTENCES, **options))
    with pytest.raises(UserError, match="input 1 is longer than the 40 tokens"):
        loaded.predict(["one", "one " * 40])
    with pytest.raises(UserError, match="translates en to de, and not en to fr"):
        kt.load(exported / name, source="en", target="fr")


def test_a_file_for_a_gpu_has_no_search_in_it_and_gives_the_same(translator, tmp_path):
    translator.export(tmp_path / "a.tflite", device="gpu")
    assert set(Interpreter(str(tmp_path / "a.tflite")).get_signature_list()) == {
        "encode",
        "logits_step",
    }
    for options in ({}, {"beam_size": 2, "n_best": 2}):
        found = kt.load(tmp_path / "a.tflite").predict(SENTENCES[-3:], **options)
        assert_same(found, translator.predict(SENTENCES[-3:], **options))


def test_the_example_translates_without_tensorflow(exported):
    assert (
        run_example(exported / "en-de.tflite", "five one four two")["text"] == "fünf eins vier zwei"
    )


def test_the_manuals_loop_translates_with_nothing_but_the_file(exported, monkeypatch):
    page = (REPOSITORY / "docs" / "translation.md").read_text()
    (example,) = [
        e for e in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "beam_step" in e
    ]
    monkeypatch.chdir(exported)
    names = {}
    exec(example.replace("Two dogs play.", "five one four two"), names)
    assert names["translation"] == "fünf eins vier zwei"


def test_logits_step_gives_the_models_logits(exported, translator):
    interpreter = Interpreter(str(exported / "en-de.tflite"))
    assert {"encode", "beam_step", "logits_step"} <= set(interpreter.get_signature_list())
    encode, step = map(interpreter.get_signature_runner, ("encode", "logits_step"))
    source = np.pad([[290, 280, 1]], ((0, 0), (0, 37))).astype("int32")
    targets = np.random.default_rng(0).integers(3, 290, (4, 3), "int32")
    expected = translator.model((source.repeat(4, axis=0), targets))
    state = {k: np.zeros(v["shape"], v["dtype"]) for k, v in step.get_input_details().items()}
    state |= encode(source_ids=source) | {"source_ids": source}
    state["ancestors"] += np.arange(4, dtype="int32")[:, None]
    for place in range(3):
        state |= {"step": np.array([place], "int32"), "last_ids": targets[None, :, place].copy()}
        state |= step(**state)
        np.testing.assert_allclose(state.pop("logits")[0], expected[:, place], atol=1e-4)


def test_a_search_outgrows_its_first_signatures(vocabulary, tmp_path, monkeypatch):
    monkeypatch.setattr(search_litert, "SHORT_LENGTHS", (6,))
    options = {"positions": "relative", "width": 128, "pad_id": 0, "output_bias": True}
    model = tiny_transformer(vocabulary_size=len(vocabulary), depth=1, **options)
    model.logit_bias.assign(-99 * np.eye(len(vocabulary))[vocabulary.special.end])
    source = kt.load(kt.tasks.Translation(model, vocabulary, max_length=10))
    source.export(tmp_path / "a.tflite", batch_size=2)
    sentences = ["one two", "", "three", "one two three four five one two"]
    assert_same(kt.load(tmp_path / "a.tflite").predict(sentences), source.predict(sentences))
    # Five signatures, and one copy of the weights.
    with zipfile.ZipFile(tmp_path / "a.tflite") as attachments:
        size = min(entry.header_offset for entry in attachments.infolist())
    assert size < 1.3 * 4 * model.count_params()


def test_int8_keeps_its_score(translator, numbers, tmp_path):
    report = translator.export(tmp_path / "a.tflite", precision="int8", data=numbers)
    assert report["bleu"] == report["source_bleu"] > 95 and report["difference"] > 1e-5


def test_the_check_sees_other_weights(translator):
    task = translator.task
    inputs = task.preprocess(tf.constant(SENTENCES))
    outputs = translator.runtime.network(inputs)
    assert task.disagreement(inputs, outputs) < 1e-5
    other = kt.tasks.Translation(task.model.adapted(logit_scale=0.7), task.vocabulary)
    assert other.disagreement(inputs, outputs) > 0.1


def test_a_tflite_refuses_a_wider_beam(exported):
    with pytest.raises(UserError, match="Export the model again"):
        kt.load(exported / "en-de.tflite", beam_size=5)


def test_a_description_reaches_no_file_outside_its_folder(translation_run, tmp_path):
    run = shutil.copytree(translation_run, tmp_path / "run")
    description = (run / "run.json").read_text().replace("source.spm", "../source.spm")
    (run / "run.json").write_text(description)
    with pytest.raises(UserError, match="only files beside itself"):
        kt.load(run)


@pytest.mark.slow
def test_many_sentences_go_through_wide_signatures_on_several_workers(
    translator, tmp_path, monkeypatch
):
    """Some outgrow each wide length together, some alone, and some never fit one."""
    monkeypatch.setattr(search_litert, "SHORT_LENGTHS", (8, 16))
    monkeypatch.setattr(search_litert, "WIDE_ROOMS", {8: (4, 8), 16: (8, 12, 16)})
    monkeypatch.setattr("keras_transformers.runtimes.litert_workers.usable_cores", lambda: 2)
    translator.export(tmp_path / "a.tflite", device="cpu")
    names = Interpreter(str(tmp_path / "a.tflite")).get_signature_list()
    assert {"beam_step_wide_8", "beam_step_wide_16_12"} <= {*names}
    random, words = np.random.default_rng(0), ["one", "two", "three", "four", "five"]
    sentences = [" ".join(random.choice(words, count % 19)) for count in range(61)]
    loaded = kt.load(tmp_path / "a.tflite")
    for options in ({}, {"n_best": 3}):
        assert_same(loaded.predict(sentences, **options), translator.predict(sentences, **options))
