import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from keras_transformers.data.class_names import match_classes
from keras_transformers.data.classification import open_data
from keras_transformers.errors import UserError
from tests.helpers import COLOURS, encode, noise, write_colours


def read_split(data, split):
    return open_data(data).read(split)


def contents(examples, seed=None):
    stream = examples.stream(seed).as_numpy_iterator()
    return [(encoded, examples.class_names[label]) for _, encoded, label in stream]


def write_shards(
    folder, source, pattern, names=True, first_id=1, keys=("image/encoded", "image/class/label")
):
    def text(value):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    folder.mkdir(exist_ok=True)
    compression = "GZIP" if pattern.endswith(".gz") else ""
    writers = [tf.io.TFRecordWriter(str(folder / pattern.format(i)), compression) for i in range(3)]
    for index, (encoded, name) in enumerate(contents(source)):
        number = tf.train.Int64List(value=[source.class_names.index(name) + first_id])
        features = {keys[0]: text(encoded), keys[1]: tf.train.Feature(int64_list=number)}
        if names:
            features["image/class/text"] = text(name.encode())
        example = tf.train.Example(features=tf.train.Features(feature=features))
        writers[index % 3].write(example.SerializeToString())
    for writer in writers:
        writer.close()


def test_a_folder_as_users_keep_it(tmp_path, capsys):
    image = encode(noise(4, 4))
    for name in ["train/a.JPG", "train/deeper/b [1].png", "café au lait/c.jpeg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(image)
    shutil.move(tmp_path / "train/deeper", tmp_path / "café au lait")
    for junk in [".DS_Store", "train/Thumbs.db", "train/._a.JPG", "train/scan.tiff", "loose.png"]:
        (tmp_path / junk).write_bytes(b"junk")
    (tmp_path / ".ipynb_checkpoints").mkdir()

    examples = read_split(tmp_path, None)
    assert [name for _, name in contents(examples)] == ["café au lait", "café au lait", "train"]
    warnings = capsys.readouterr().err
    assert "scan.tiff" in warnings and "loose.png" in warnings and "Thumbs" not in warnings


def test_splits_go_by_their_usual_names(tmp_path):
    write_colours(tmp_path / "wrapper/Train", 2)
    write_colours(tmp_path / "wrapper/valid", 1)
    assert list(open_data(tmp_path).splits) == ["Train", "valid"]
    assert [len(read_split(tmp_path, split)) for split in ("train", "val", None)] == [6, 3, 3]
    with pytest.raises(UserError, match=r"no split 'test'.*'Train', 'valid'"):
        read_split(tmp_path, "test")


def test_training_images_are_not_scored_unasked(tmp_path):
    write_colours(tmp_path / "train", 1)
    with pytest.raises(UserError, match="no validation or test split"):
        read_split(tmp_path, None)


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not exist"), ("", "no class folders")]
)
def test_no_data(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read_split(tmp_path / name, None)


def test_holding_out_is_seeded_stratified_and_disjoint(colours):
    examples = read_split(colours, "train")
    rest, held = examples.hold_out(0.25, seed=3)
    assert np.bincount([image.label for image in held.images]).tolist() == [3, 3, 3]
    assert sorted(contents(rest) + contents(held)) == sorted(contents(examples))
    assert held.example_names() == examples.hold_out(0.25, seed=3)[1].example_names()
    assert held.example_names() != examples.hold_out(0.25, seed=4)[1].example_names()


@pytest.mark.parametrize(
    "pattern",
    ["train-0000{}-of-00003", "set-train.tfrecord-0000{}-of-00003", "train_{}.tfrecords.gz"],
)
def test_shards_hold_what_the_folder_does(tmp_path, colours, pattern):
    source = read_split(colours, "train")
    write_shards(tmp_path, source, pattern)
    write_shards(tmp_path, read_split(colours, "validation"), pattern.replace("train", "val"))
    examples = read_split(tmp_path, "train")
    assert (examples.class_names, examples.class_ids) == (list(COLOURS), [1, 2, 3])
    assert sorted(contents(examples, seed=0)) == sorted(contents(source))
    assert contents(examples, seed=0) != contents(examples)
    rest, held = examples.hold_out(0.25, 0)
    assert sorted(contents(rest, seed=0) + contents(held)) == sorted(contents(source))
    assert len(read_split(tmp_path, "validation")) == 15


@pytest.mark.parametrize("text", ["\ufeffblue\r\ngreen\r\nred", "0:blue\n1:green\n2:red\n\n"])
def test_class_names_from_a_file_beside_the_shards(tmp_path, colours, text):
    source = read_split(colours, "validation")
    write_shards(tmp_path, source, "{}.tfrecord", names=False, first_id=0, keys=("image", "label"))
    assert read_split(tmp_path, None).class_names == ["0", "1", "2"]
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert sorted(contents(read_split(tmp_path, None))) == sorted(contents(source))


def test_bad_shards_are_named(tmp_path, colours):
    source = read_split(colours, "validation")
    write_shards(tmp_path, source, "train-{}-of-3", keys=("pixels", "label"))
    with pytest.raises(UserError, match=r"train-\d-of-3 need an image.*'pixels'"):
        read_split(tmp_path, "train")
    write_shards(tmp_path, source, "train-{}-of-3")
    shard = tmp_path / "train-1-of-3"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match="train-1-of-3"):
        read_split(tmp_path, "train")
    shard.unlink()
    with pytest.raises(UserError, match="one of 3 shards, and 2 are there"):
        read_split(tmp_path, "train")


LABELS = ["crane", "Tabby, tabby cat", "crane", "café"]


def matched(names, folder, label_map=None, labels=LABELS):
    return match_classes(names, folder, labels, range(10, 10 + len(labels)), label_map)


def test_classes_match_by_name_and_never_by_position(tmp_path):
    assert matched(["cafe\u0301", "tabby_cat"], tmp_path) == [3, 1]
    with pytest.raises(UserError, match=r"2 class.*'crane', 'dog'"):
        matched(["crane", "tabby", "dog"], tmp_path)
    with pytest.raises(UserError, match="'0', '1'"):
        matched(["0", "1"], tmp_path)


def test_a_label_map_names_labels_or_ids(tmp_path):
    path = tmp_path / "map.json"
    path.write_text('{"bird": 12, "kitten": "tabby"}', encoding="utf-8-sig")
    assert matched(["bird", "kitten", "café"], tmp_path, path) == [2, 1, 3]
    with pytest.raises(UserError, match="maps 'bird' to 'crane'"):
        matched(["bird"], tmp_path, {"bird": "crane"})


def test_an_index_file_holds_only_for_the_model_it_describes(tmp_path):
    index = {"0": ["n0", "crane"], "1": ["n1", "tabby"], "2": ["n2", "crane"]}
    (tmp_path / "imagenet_class_index.json").write_text(json.dumps(index))
    assert matched(["n2", "n0", "n1"], tmp_path / "val") == [2, 0, 1]
    assert matched(["n1"], tmp_path / "val", labels=["tabby", "shirt"]) == [0]
    with pytest.raises(UserError, match="'n0'"):
        matched(["n0"], tmp_path / "val", labels=["hat", "shirt"])


def test_split_names_may_have_other_words(tmp_path):
    write_colours(tmp_path / "training_set", 2)
    write_colours(tmp_path / "test_set", 1)
    assert read_split(tmp_path, "train").class_names == list(COLOURS)
    assert [len(read_split(tmp_path, split)) for split in ("train", None)] == [6, 3]


def test_a_folder_that_may_be_a_split_or_a_class_is_refused(tmp_path):
    write_colours(tmp_path, 1)
    write_colours(tmp_path / "train", 1)
    with pytest.raises(UserError, match="a split or, like 'blue'"):
        read_split(tmp_path, "train")


def test_a_broken_link_is_named(tmp_path):
    (write_colours(tmp_path, 1) / "red/gone.jpg").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"gone\.jpg: No such file"):
        open_data(tmp_path).read_checked([""], skip_bad=False)


def test_shards_outside_any_split_never_stand_in_for_a_named_one(tmp_path, colours):
    write_shards(tmp_path, read_split(colours, "train"), "training{}.tfrecord")
    write_shards(tmp_path, read_split(colours, "validation"), "extra{}.tfrecord")
    assert len(read_split(tmp_path, "train")) == 36
    with pytest.raises(UserError, match="no validation or test split"):
        read_split(tmp_path, None)


def test_an_index_file_is_read_only_when_needed(tmp_path):
    (tmp_path / "class_index.json").write_text('{"tabby": 0}')
    assert matched(["tabby"], tmp_path) == [1]
