import collections
import csv
import gzip
import io

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformers import UserError
from keras_transformers.data.parallel_text import open_data
from keras_transformers.data.translation import TextEncoding, TokenBatches
from keras_transformers.data.vocabulary import Vocabulary
from tests.helpers import NUMBERS, number_pairs, write_pairs

PAIRS = [('He said "no"', "Er sagte „nein“"), ("", ""), ("a\u2028b\x0cc\x85d", '"Gut", ja')]


def read_split(data, split, *languages):
    return open_data(data, *languages).read(split)


def pairs_of(data, split=None, languages=("en", "de")):
    rows = read_split(data, split, *languages).stream().as_numpy_iterator()
    return [(source.decode(), target.decode()) for _, source, target in rows]


SAVED_FORMS = {
    "clean": ("", lambda text: text.encode()),
    "BOM and CRLF": ("", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    "no final newline": (".txt", lambda text: text[:-1].encode()),
    "gzipped": (".gz", lambda text: gzip.compress(text.encode())),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_users_save_them(tmp_path, form):
    suffix, save = SAVED_FORMS[form]
    for language, lines in zip(("en", "de"), zip(*PAIRS, strict=True), strict=True):
        (tmp_path / f"val.{language}{suffix}").write_bytes(save("\n".join(lines) + "\n"))
    (tmp_path / f"test.tsv{suffix}").write_bytes(save("".join(f"{a}\t{b}\n" for a, b in PAIRS)))
    (tmp_path / "._val.en").write_bytes(b"\0")
    assert pairs_of(tmp_path) == pairs_of(tmp_path, "test") == PAIRS


def test_a_carriage_return_ends_no_line(tmp_path):
    assert pairs_of(write_pairs(tmp_path, "news", [("a\rb", "c")])) == [("a\rb", "c")]


def test_a_table_from_a_spreadsheet_with_named_columns(tmp_path):
    with (tmp_path / "a.tsv").open("w", encoding="utf-8", newline="") as file:
        rows = [("id", "DE", "en"), *((i, b, a) for i, (a, b) in enumerate(PAIRS))]
        csv.writer(file, "excel-tab").writerows(rows)
    assert pairs_of(tmp_path / "a.tsv") == PAIRS
    with pytest.raises(UserError, match="columns 'id', 'DE', 'en'"):
        pairs_of(tmp_path / "a.tsv", languages=("en", "fr"))


@pytest.mark.parametrize(
    ("name", "header", "languages"),
    [
        ("val.de-en.tsv", "", ("en", "de")),
        ("val-de_en.tsv", "", ("en", "de")),
        ("val.pt-BR-en.tsv", "", ("en", "pt-BR")),
        ("val.zh_CN-en.tsv", "", ("en", "zh_CN")),
        ("val.swh-eng.tsv", "", ("eng", "swh")),
        ("val.tsv", '"de-DE"\t"en-US"\n', ("en", "de")),
        ("val.tsv", "German\tEnglish\n", ("en", "de")),
        ("val.tsv", "pt-PT\tpt-BR\n", ("pt-BR", "pt-PT")),
        ("val.tsv", "target\tsource\n", (None, None)),
    ],
)
def test_a_table_says_which_column_is_which(tmp_path, name, header, languages):
    (tmp_path / name).write_text(f"{header}OK\tOK\nja\tyes\n")
    (tmp_path / "val.it-fr.tsv").write_text("it\tfr\n")
    assert pairs_of(tmp_path, languages=languages) == [("OK", "OK"), ("yes", "ja")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"val.en": b"a\nb\nc\n", "val.de": b"a\nb\n"}, r"val.en has 3 lines and .*val.de has 2"),
        ({"val.en": b"a\nb\n", "val.de": "a\nfür\n".encode("latin-1")}, "val.de:2 is not UTF-8"),
        ({"val.en": "a".encode("utf-16-le"), "val.de": b"a"}, "val.en:1 holds zero bytes"),
        ({"val.en.gz": gzip.compress(b"a\n" * 99)[:-9], "val.de": b"a"}, "Cannot read .*val.en.gz"),
        ({"val.en": b"", "val.de": b""}, "val.en is empty"),
        ({"val.en": b"a", "val.fr": b"a"}, "no <split>.en beside a <split>.de.*'val.fr'"),
        ({"val.tsv": b"en\tpt-BR\n"}, "has the columns 'en', 'pt-BR'; wanted are 'en', 'de'"),
        ({"val.en-fr.tsv": b"a\tb\n"}, "is named for 'en', 'fr'"),
        ({"val.1.tsv": b"a\tb", "val.2.tsv": b"a\tb"}, "several validation splits"),
        ({"val.tsv": b"a\tb\nc\td\te\n"}, "val.tsv:2 has 3 tab-separated"),
    ],
)
def test_bad_corpora_are_refused_with_the_file_and_the_cause(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        pairs_of(tmp_path)


def test_a_pass_mixes_the_whole_corpus_and_leaves_out_what_is_held_out(tmp_path, vocabulary):
    write_pairs(tmp_path, "train", [(i, -i) for i in range(203)])
    rest, held = read_split(tmp_path, "train", "en", "de").hold_out(0.1, seed=0)
    batches = TokenBatches(rest, TextEncoding(vocabulary, (), 8), 80).planned(seed=0).one_pass()
    first, second = (
        [int(text) for (ids, _), _ in batches for text in vocabulary.decode(ids).numpy()]
        for _ in "12"
    )
    assert first != second and max(first[:15]) > 150
    assert (len(rest), len(held)) == (183, 20)
    assert sorted(first + [int(source) for source, _ in held.pairs()]) == [*range(203)]


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_ids_equal_the_sentencepiece_librarys(kind):
    vocabulary = Vocabulary.learn((text for pair in number_pairs(50) for text in pair), 290, kind)
    library = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.files()["source.spm"])

    @given(st.lists(st.sampled_from([*NUMBERS, "fünf", " ", "日本", "🙂", "é"])).map("".join))
    def check(text):
        ids = vocabulary.encode(tf.constant([text]))
        assert ids.to_list() == [library.encode(text)]
        assert vocabulary.encode_many([text, "", text]).to_list()[::2] == ids.to_list() * 2
        assert vocabulary.decode(ids.to_tensor()).numpy()[0].decode() == " ".join(text.split())

    check()


@pytest.mark.parametrize(
    "options", [{}, {"split_by_whitespace": False}, {"add_dummy_prefix": False}]
)
def test_a_corpus_is_encoded_as_its_sentences_are(options):
    model, texts = io.BytesIO(), [text for pair in number_pairs(50) for text in pair]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=60,
        model_type="bpe",
        pad_id=3,
        minloglevel=2,
        **options,
    )
    texts += [" one\t two\xa0 \u0301 \xb4 日本 語\u200b ", " ", ""]
    vocabulary = Vocabulary(model.getvalue())
    assert vocabulary.encode_many(texts).to_list() == vocabulary.encode(texts).to_list()


def test_only_accents_and_control_characters_are_normalised(vocabulary):
    kept = "10⁶ m² 你好\uff0c…\uff01 a\u200cb\xa0c"
    ids = vocabulary.encode(tf.constant([kept, "fu\u0308nf\t\r vier"])).to_tensor()
    assert [text.decode() for text in vocabulary.decode(ids).numpy()] == [kept, "fünf vier"]


def test_one_long_pair_does_not_pad_the_rest(tmp_path, vocabulary):
    pairs = [("one", "eins")] * 100 + [("one " * 60, "eins")]
    corpus = read_split(write_pairs(tmp_path, "val", pairs), None, "en", "de")
    batches = TokenBatches(corpus, TextEncoding(vocabulary, (), 64), 400).planned(None).one_pass()
    assert sorted(tuple(target.shape) for _, target in batches) == [(1, 64), (50, 8), (50, 8)]


def test_any_ids_decode_to_one_line_of_utf8(vocabulary):
    ids = np.random.default_rng(0).integers(0, len(vocabulary) + 9, (200, 9), "int32")
    assert not any("\n" in text.decode() for text in vocabulary.decode(ids).numpy())


def test_unusable_vocabularies_are_explained(tmp_path):
    with pytest.raises(UserError, match="vocabulary of 20 pieces"):
        Vocabulary.learn(["some text"], 20)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab ba"]), model_writer=model, vocab_size=6, minloglevel=2
    )
    for content, message in [(model.getvalue(), "needs a padding"), (b"text", "no valid")]:
        (tmp_path / "a.model").write_bytes(content)
        with pytest.raises(UserError, match=f"a.model .*{message}"):
            Vocabulary.from_file(tmp_path / "a.model")


def test_batches_are_counted_in_tokens_and_of_few_shapes(tmp_path, vocabulary, capsys):
    lengths = np.random.default_rng(0).integers(1, 40, (400, 2))
    pairs = [(" ".join(["one"] * a), " ".join(["drei"] * b)) for a, b in lengths]
    unusable = [("one", " "), ("", "eins"), ("one " * 70, "eins")]
    corpus = read_split(write_pairs(tmp_path, "val", pairs + unusable), None, "en", "de")
    batches = TokenBatches(corpus, TextEncoding(vocabulary, (), 64), tokens=200).planned(seed=0)
    assert "2 pair(s) with a blank side and 1 of over 64 tokens" in capsys.readouterr().err

    seen, one_pass = [], list(batches.one_pass().as_numpy_iterator())
    for (source, fed), target in one_pass:
        assert source.shape == target.shape and source.size <= 200
        assert (fed[:, 0] == vocabulary.special.start).all()
        assert (fed[:, 1:] == target[:, :-1]).all()
        assert ((target == vocabulary.special.end).sum(axis=1) == 1).all()
        seen += zip(*(vocabulary.decode(ids).numpy() for ids in (source, target)), strict=True)
    assert len(one_pass) == batches.per_pass
    assert sorted(seen) == sorted((a.encode(), b.encode()) for a, b in pairs)

    endless = batches.endless().take(3 * batches.per_pass)
    shapes = collections.Counter(tuple(target.shape) for _, target in endless)
    assert len(shapes) <= 7 and all(rows == 200 // length for rows, length in shapes)


def test_the_same_text_gives_the_same_vocabulary_file():
    first, second = (Vocabulary.learn(["one two three"] * 9, 300).files() for _ in range(2))
    assert first == second
