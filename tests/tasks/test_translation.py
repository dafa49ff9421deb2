import io
import json

import keras
import numpy as np
import pytest
import sacrebleu
import tensorflow as tf

import keras_transformers as kt
from keras_transformers import UserError
from keras_transformers.models import BeamSearch
from keras_transformers.tasks.search_graph import search_in_graph
from tests.helpers import number_pairs, tiny_transformer, write_pairs

ENGLISH, GERMAN = map(list, zip(*number_pairs(12, seed=5), strict=True))
# The model keeps its weights at this rate, and the run then shows what it started from.
ONE_IDLE_STEP = {"training.steps": 1, "optimizer.learning_rate": 1e-12}


def texts(results):
    return [result["text"] for result in results]


def test_it_learns_and_validates_with_bleu(translator, translation_run, numbers):
    results = translator.predict(ENGLISH)
    assert texts(results) == GERMAN and [result["input"] for result in results] == ENGLISH
    assert list(results[0]) == ["input", "text", "score", "truncated"]
    history = json.loads((translation_run / "history.jsonl").read_text())
    assert history["val_bleu"] == pytest.approx(translator.evaluate(numbers)["bleu"])


def test_scores_are_sacrebleus(translator, tmp_path):
    references = [f"{text} und so" if i % 2 else text for i, text in enumerate(GERMAN)]
    scores = translator.evaluate(
        write_pairs(tmp_path, "news", zip(ENGLISH, references, strict=True))
    )
    assert scores["bleu"] == sacrebleu.corpus_bleu(GERMAN, [references]).score < 100
    assert scores["chrf"] == sacrebleu.corpus_chrf(GERMAN, [references]).score
    assert "tok:13a" in scores["signature"] and scores["examples"] == 12


def test_the_graph_finds_what_the_plain_loop_finds():
    """Rows leave the graph's loop at different stages, and its cache is written another way."""
    search = BeamSearch(tiny_transformer(depth=1, vocabulary_size=40), 3, 2.0, extra_length=5)
    random = np.random.default_rng(0)
    source = random.integers(2, 40, (5, 10), "int32") * (np.arange(10) < [[1], [10], [3], [7], [5]])
    expected = search(source, n_best=2)
    assert len(np.unique(expected["lengths"][:, 0] // 6)) > 1
    found = tf.function(lambda ids: search_in_graph(search, ids, 2))(source)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5)


def test_a_file_comes_back_line_for_line_whatever_its_batches(translator, tmp_path, monkeypatch):
    monkeypatch.setattr(kt.tasks.translation_serving, "HYPOTHESES_A_BATCH", 20)
    lines = ["", *ENGLISH, "  ", "two\u2028one\rfive\x0cthree", "one two " * 9]
    (tmp_path / "a.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    together = translator.predict(tmp_path / "a.txt")
    assert texts(together)[:-1] == ["", *GERMAN, "", "zwei eins fünf drei"]
    for line, result in zip(lines, together, strict=True):
        assert translator.predict(line) == [
            {**result, "score": pytest.approx(result["score"], 1e-4)}
        ]


def test_bad_lines_are_named_and_the_rest_are_done(translator):
    file = io.BytesIO(b"\n".join([b"one " * 40, ENGLISH[0].encode(), b"f\xfcnf", b"one " * 39]))
    file.name = "a.txt"
    long, good, latin, just_fits = translator.predict_each(file)
    assert "a.txt:1 is longer than the 40 tokens" in str(long)
    assert "a.txt:3 is not UTF-8" in str(latin)
    assert good["text"] == GERMAN[0] and just_fits["text"]


def test_output_that_hits_the_limit_is_flagged(vocabulary, capsys):
    model = tiny_transformer(vocabulary_size=len(vocabulary), depth=1, output_bias=True)
    model.logit_bias.assign(-99 * np.eye(len(vocabulary))[vocabulary.special.end])
    cut, blank = kt.load(kt.tasks.Translation(model, vocabulary, extra_length=2)).predict(
        ["one", ""]
    )
    assert cut["truncated"] and not blank["truncated"]
    assert "input 0: the translation hit the length limit" in capsys.readouterr().err


def test_a_model_of_ones_own_is_never_fed_more_than_its_length(vocabulary):
    inner = tiny_transformer(
        vocabulary_size=len(vocabulary),
        depth=1,
        positions="learned",
        max_length=8,
        output_bias=True,
    )
    inner.logit_bias.assign(-99 * np.eye(len(vocabulary))[vocabulary.special.end])
    inputs = tuple(keras.Input((None,), dtype="int32") for _ in range(2))
    task = kt.tasks.Translation(keras.Model(inputs, inner(inputs)), vocabulary, max_length=8)
    assert kt.load(task).predict("one")[0]["truncated"]


def test_a_typed_line_is_translated_before_the_next_is_read(translator):
    typed = io.BytesIO(f"{ENGLISH[0]}\n{ENGLISH[1]}\n".encode())
    typed.isatty = lambda: True
    assert next(translator.predict_each(typed))["text"] == GERMAN[0]
    assert typed.read().decode() == f"{ENGLISH[1]}\n"


def test_n_best(translator):
    (result,) = translator.predict(ENGLISH[0], n_best=6)
    scores = [entry["score"] for entry in result["n_best"]]
    assert len(scores) == 6 and scores == sorted(scores, reverse=True)
    assert result["n_best"][0]["text"] == result["text"] == GERMAN[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "de", "target": "en"}, "translates en to de, and not de to en"),
        ({"beam_size": 2, "n_best": 3}, "the 3 best need a beam that wide"),
        ({"beam": 2}, "Did you mean 'beam_size'"),
        ({"max_length": 41}, "at most 40 tokens"),
        ({"threshold": 0.5}, "does not apply"),
    ],
)
def test_wrong_options(translator, options, message):
    with pytest.raises(UserError, match=message):
        translator.predict("one", **options)


def test_an_ensemble(translator, translation_run, vocabulary):
    task = translator.task
    size = len(task.vocabulary)
    flat = tiny_transformer(vocabulary_size=size, depth=1, logit_scale=0.0)
    ensemble = kt.load([translation_run, kt.tasks.Translation(flat, task.vocabulary, "en", "de")])
    (alone,), (pooled,) = translator.predict(ENGLISH[0]), ensemble.predict(ENGLISH[0])
    length = len(GERMAN[0].split()) + 1
    halved = alone["score"] + length * np.log(0.5) / ((5 + length) / 6) ** 0.6
    assert pooled["text"] == GERMAN[0] and pooled["score"] == pytest.approx(halved, abs=0.03)

    other = kt.tasks.Translation(tiny_transformer(vocabulary_size=400), vocabulary, "en", "de")
    with pytest.raises(UserError, match="another vocabulary"):
        kt.load([translation_run, other])


def own_model(size, mask_zero=True, causal=True):
    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    embed = keras.layers.Embedding(
        size, 32, keras.initializers.RandomNormal(0, 0.5), mask_zero=mask_zero
    )
    positions, block = kt.layers.PositionalEncoding(), kt.layers.DecoderBlock(4, 32, causal=causal)
    tokens = block(positions(embed(target)), positions(embed(source)))
    return keras.Model((source, target), keras.layers.Dense(size)(tokens))


@pytest.mark.parametrize(("fault", "cause"), [("mask_zero", "padding"), ("causal", "later target")])
def test_a_model_that_the_search_would_get_wrong_is_refused(vocabulary, fault, cause):
    with pytest.raises(UserError, match=f"logits depend on {cause}"):
        kt.tasks.Translation(own_model(len(vocabulary), **{fault: False}), vocabulary)


def test_a_model_of_ones_own_trains_with_fit_and_exports(vocabulary, numbers, tmp_path):
    model = own_model(len(vocabulary))
    task = kt.tasks.Translation(model, vocabulary, "en", "de", max_length=12, beam_size=2)
    model.compile(keras.optimizers.Adam(1e-2), kt.losses.TokenCrossEntropy())
    model.fit(task.dataset(numbers, batch_size=256, training=True), epochs=12, verbose=0)
    translator = kt.load(task)
    assert translator.evaluate(numbers)["bleu"] > 80
    translator.export(tmp_path / "own.tflite")
    assert texts(kt.load(tmp_path / "own.tflite").predict(ENGLISH)) == texts(
        translator.predict(ENGLISH)
    )


@pytest.mark.slow
def test_fine_tuning_on_a_table_without_splits_on_two_replicas(
    translation_recipe, translation_run, tmp_path, two_replicas
):
    (tmp_path / "a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in number_pairs(10)), "utf-8")
    kt.train(
        translation_recipe,
        tmp_path / "a.tsv",
        tmp_path / "run",
        start_from=translation_run,
        overrides=ONE_IDLE_STEP,
        strategy=two_replicas,
    )
    assert json.loads((tmp_path / "run/history.jsonl").read_text())["val_bleu"] == pytest.approx(
        100
    )
    # An ensemble of the run with itself holds out what the run did.
    scores = kt.load([tmp_path / "run"] * 2).evaluate(tmp_path / "a.tsv")
    assert scores["examples"] == 1 and scores["bleu"] == pytest.approx(100)


def test_a_model_and_a_recipe_of_different_tasks(recipe_file, translation_run, colours, tmp_path):
    with pytest.raises(UserError, match="is for translation, and the recipe for classification"):
        kt.train(recipe_file, colours, tmp_path / "run", start_from=translation_run)
