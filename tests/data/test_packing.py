import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformers as kt
from keras_transformers.data import packing, records
from keras_transformers.data.plans import PlannedBatches, by_example
from keras_transformers.storage import user_path
from keras_transformers.tasks import TASKS
from tests.helpers import write_scenes

DATA = {
    "classification": "colours",
    "detection": "squares",
    "segmentation": "scenes",
    "translation": "numbers",
}
LANGUAGES = {"source": "en", "target": "de"}


def read(kind, data, split="train", **options):
    return TASKS[kind].open_data(user_path(data), TASKS[kind].settings_type(**options)).read(split)


def contents(examples):
    rows = examples.stream().as_numpy_iterator()
    return sorted([np.asarray(x).tobytes() for x in tf.nest.flatten(row[1:])] for row in rows)


@pytest.mark.parametrize("kind", DATA)
def test_shards_hold_what_the_files_do(kind, request, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_BYTES", 8000)
    monkeypatch.setattr(records, "BLOCK_BYTES", 2000)
    data, options = request.getfixturevalue(DATA[kind]), LANGUAGES if kind == "translation" else {}
    sizes = kt.pack(kind, data, f"file://{tmp_path}", **options)
    assert len(list(tmp_path.glob("train-*.tfrecord"))) > 2
    for split, size in sizes.items():
        packed, plain = (read(kind, x, split, **options) for x in (f"file://{tmp_path}", data))
        assert contents(packed) == contents(plain) and len(packed) == size
        assert sorted(packed.example_names()) == sorted(plain.example_names())
        held = [sorted(x.hold_out(0.3, 0)[1].example_names()) for x in (packed, plain)]
        assert held[0] == held[1]
        for name in ("class_names", "class_ids"):
            assert list(getattr(packed, name, ()) or ()) == list(getattr(plain, name, ()) or ())


def test_packed_data_still_takes_the_readers_options(numbers, tmp_path):
    data = write_scenes(tmp_path / "scenes", "train", 3)
    (data / "classes.txt").write_text("a\nb\nc\nd")
    kt.pack("segmentation", data, tmp_path / "masks")
    packed, plain = (read("segmentation", x, ignore=0) for x in (tmp_path / "masks", data))
    assert contents(packed) == contents(plain) and packed.class_names == ["b", "c", "d"]
    kt.pack("translation", numbers, tmp_path / "text", **LANGUAGES)
    back = {"source": "de", "target": "en"}
    assert contents(read("translation", tmp_path / "text", **back)) == contents(
        read("translation", numbers, **back)
    )
    with pytest.raises(kt.UserError, match="holds 'en', 'de'; wanted are 'en', 'fr'"):
        read("translation", tmp_path / "text", source="en", target="fr")


def test_a_packed_table_keeps_the_order_that_its_name_gave(tmp_path):
    (tmp_path / "train.en-de.tsv").write_text("dog\tHund")
    kt.pack("translation", tmp_path / "train.en-de.tsv", tmp_path / "out")
    assert [*read("translation", tmp_path / "out", source="de", target="en").pairs()] == [
        (b"Hund", b"dog")
    ]


def test_a_split_without_labels_is_left_out_and_an_index_file_is_kept(colours, tmp_path, capsys):
    data = shutil.copytree(colours, tmp_path / "data")
    (data / "runs/first").mkdir(parents=True)
    (data / "class_index.json").write_text("{}")
    assert kt.pack("classification", data, tmp_path / "out") == {"train": 36, "validation": 15}
    assert (
        "'runs' is left out" in capsys.readouterr().err
        and (tmp_path / "out/class_index.json").exists()
    )


def test_packs_that_are_unfinished_damaged_or_for_another_task_are_refused(
    colours, tmp_path, monkeypatch
):
    def refused(message, kind="classification"):
        with pytest.raises(kt.UserError, match=message):
            read(kind, tmp_path)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(packing.log, "info", lambda *_: 1 / 0)
        kt.pack("classification", colours, tmp_path)
    refused("did not finish")
    kt.pack("classification", colours, tmp_path)
    with pytest.raises(kt.UserError, match="not an empty folder"):
        kt.pack("classification", colours, tmp_path)
    refused("packed for classification, not for detection", "detection")
    shard = tmp_path / "train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-9])
    refused("Cannot read the records of .*train-00000")
    shard.write_bytes(b"")
    refused("hold 0 examples, and 36 were packed")
    shard.unlink()
    refused("lacks 1 shard")


def test_a_pass_over_records_reads_each_block_once(colours, tmp_path, monkeypatch):
    for name, value in {"BLOCK_BYTES": 2000, "BLOCKS_MIXED": 4, "BLOCKS_KEPT": 4}.items():
        monkeypatch.setattr(records, name, value)
    kt.pack("classification", colours, tmp_path)
    examples = read("classification", tmp_path)
    order = examples.shuffled(np.random.default_rng(0))
    blocks = [examples.images[row].path.block for row in order if examples.images[row].read_bytes()]
    assert (
        sorted(order) == [*range(36)]
        and blocks[0].content.cache_info().misses == len(set(blocks)) > 8
    )


@settings(max_examples=5)
@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 3), st.integers(0, 9))
def test_workers_share_each_batch_without_repeats_from_any_step(count, size, workers, start):
    def draw(random):
        rows = random.permutation(count)
        return np.c_[rows % 2, rows]

    def batches(*share):
        planned = PlannedBatches(draw, [size, size + 1], by_example(lambda row: row[1]), 0, 1)
        return [batch.tolist() for batch in planned.endless(*share).take(30).as_numpy_iterator()]

    # What filling one batch of each group, example by example, gives.
    expected, filling = [], [[], []]
    for number in range(300):
        for group, row in draw(np.random.default_rng([0, number])):
            filling[group].append(row)
            if len(filling[group]) == size + group:
                expected.append(filling[group])
                filling[group] = []
    shares = [batches(start, worker, workers) for worker in range(workers)]
    assert [sum(parts, []) for parts in zip(*shares, strict=True)] == expected[start : start + 30]  # noqa: RUF017
