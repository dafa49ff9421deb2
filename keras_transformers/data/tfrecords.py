"""Reads sharded TFRecords of `tf.train.Example`, in the ImageNet and TensorFlow Datasets forms."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_transformers.data.examples import LabelledImages
from keras_transformers.data.image_folder import is_visible
from keras_transformers.data.splits import ALIASES, UNSPLIT, split_word
from keras_transformers.errors import UserError, listing
from keras_transformers.storage import read_text

SHARD_NAME = re.compile(r"(\.tfrec(ords?)?(-\d+-of-\d+)?|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE)
IMAGE_KEYS = ("image/encoded", "image")
LABEL_KEYS = ("image/class/label", "label")
NAME_KEYS = ("image/class/synset", "image/class/text")
NAME_FILES = ("labels.txt", "classes.txt", "label.labels.txt")
SHUFFLE_BYTES = 512 * 2**20


def find_splits(root: Path) -> dict[str, list[Path]]:
    """Each split's shards, which are named after it or lie in its folder. Empty if none."""
    if root.is_file():
        return {UNSPLIT: [root]} if SHARD_NAME.search(root.name) else {}
    split_folders = [
        path for path in root.iterdir() if path.name.lower() in ALIASES and path.is_dir()
    ]
    splits: dict[str, list[Path]] = {}
    for path in sorted(path for folder in (root, *split_folders) for path in folder.iterdir()):
        if SHARD_NAME.search(path.name) and is_visible(path.name) and path.is_file():
            splits.setdefault(split_word(str(path.relative_to(root))) or UNSPLIT, []).append(path)
    return splits


def read(shards: list[Path], root: Path) -> LabelledImages:
    """Passes over the records once to count them and find their classes."""
    _check_complete(shards)
    keys = _find_keys(shards)
    scans = [_scan(shard, keys) for shard in shards]
    counts = [len(ids) for ids, _ in scans]
    class_ids, labels = np.unique(np.concatenate([ids for ids, _ in scans]), return_inverse=True)
    names = {number: name for _, found in scans for number, name in found.items()}
    folder = root if root.is_dir() else root.parent
    names = names or _names_from_file(folder, class_ids)
    record_bytes = sum(shard.stat().st_size for shard in shards) / len(labels)

    def records_of(shard: tf.Tensor, compression: tf.Tensor, first: tf.Tensor) -> tf.data.Dataset:
        def named(index: tf.Tensor, record: tf.Tensor) -> tuple[tf.Tensor, ...]:
            name = tf.strings.join([shard, ", record ", tf.strings.as_string(index), ","])
            feature = {keys[0]: tf.io.FixedLenFeature([], tf.string)}
            return first + index, name, tf.io.parse_single_example(record, feature)[keys[0]]

        return tf.data.TFRecordDataset(shard, compression).enumerate().map(named)

    def reader(rows: np.ndarray, shuffle_seed: int | None) -> tf.data.Dataset:
        in_use = tf.constant(np.isin(np.arange(len(labels)), rows))
        firsts = np.cumsum([0, *counts[:-1]])
        files = tf.data.Dataset.from_tensor_slices(
            ([str(shard) for shard in shards], [_compression(shard) for shard in shards], firsts)
        )
        if shuffle_seed is None:
            records = files.flat_map(records_of)
        else:
            records = files.shuffle(len(shards), seed=shuffle_seed).interleave(
                records_of, cycle_length=min(len(shards), 32), num_parallel_calls=tf.data.AUTOTUNE
            )
            buffer = min(len(labels), max(1, int(SHUFFLE_BYTES / record_bytes)))
            records = records.shuffle(buffer, seed=shuffle_seed)
        return records.filter(lambda row, name, encoded: in_use[row])

    return LabelledImages(
        location=folder,
        class_names=[names.get(number, str(number)) for number in class_ids],
        class_ids=class_ids.tolist(),
        names=[
            f"{s.name}#{i}" for s, count in zip(shards, counts, strict=True) for i in range(count)
        ],
        labels=labels,
        rows=np.arange(len(labels)),
        reader=reader,
    )


def _compression(shard: Path) -> str:
    return "GZIP" if shard.suffix.lower() == ".gz" else ""


def _records(shard: Path) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(str(shard), _compression(shard))


def _check_complete(shards: list[Path]) -> None:
    totals = {int(match[1]) for shard in shards if (match := re.search(r"-of-(\d+)", shard.name))}
    if totals and len(shards) < max(totals):
        raise UserError(f"{shards[0]} is one of {max(totals)} shards, and {len(shards)} are there.")


def _find_keys(shards: list[Path]) -> tuple[str, str, str | None]:
    """The features that hold the image, the class number and, if there is one, the class name."""
    shard = max(shards, key=lambda path: path.stat().st_size)
    try:
        first = next(iter(_records(shard)), None)
        features = (
            [] if first is None else tf.train.Example.FromString(first.numpy()).features.feature
        )
    except (tf.errors.OpError, DecodeError) as error:
        raise UserError(f"{shard} is damaged, or is not a TFRecord of tf.train.Example.") from error
    image, label, name = (
        next((key for key in choices if key in features), None)
        for choices in (IMAGE_KEYS, LABEL_KEYS, NAME_KEYS)
    )
    if image is None or label is None:
        raise UserError(
            f"The records of {shard} need an image under {' or '.join(IMAGE_KEYS)} and a class "
            f"under {' or '.join(LABEL_KEYS)}; they have {listing(sorted(features)) or 'nothing'}."
        )
    return image, label, name


def _scan(shard: Path, keys: tuple[str, str, str | None]) -> tuple[np.ndarray, dict[int, str]]:
    """Each record's class number, and the names that the records give the numbers."""
    image_key, label_key, name_key = keys
    features = {
        image_key: tf.io.FixedLenFeature([], tf.string),
        label_key: tf.io.FixedLenFeature([], tf.int64),
        **({name_key: tf.io.FixedLenFeature([], tf.string)} if name_key else {}),
    }
    ids: list[int] = []
    names: dict[int, str] = {}
    try:
        for records in _records(shard).batch(256):
            parsed = tf.io.parse_example(records, features)
            numbers = parsed[label_key].numpy().tolist()
            ids += numbers
            if name_key:
                names.update(zip(numbers, map(bytes.decode, parsed[name_key].numpy()), strict=True))
    except tf.errors.OpError as error:
        cause = error.message.rpartition("}} ")[2].splitlines()[0]
        raise UserError(f"Cannot read the records of {shard}: {cause}") from error
    if min(ids, default=0) < 0:
        raise UserError(f"{shard} has unlabelled records, with class {min(ids)}.")
    return np.array(ids, np.int64), names


def _names_from_file(folder: Path, class_ids: np.ndarray) -> dict[int, str]:
    """Line `n` of the file, counted from 0, names class `n`; or lines read `n:name`."""
    path = next((folder / name for name in NAME_FILES if (folder / name).is_file()), None)
    if path is None:
        return {}
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    numbered = [re.fullmatch(r"(\d+):\s*(.+)", line) for line in lines]
    names = {int(m[1]): m[2] for m in numbered if m} if all(numbered) else dict(enumerate(lines))
    if unnamed := [int(number) for number in class_ids if not names.get(number)]:
        raise UserError(f"{path} has no name for class {listing(unnamed)}; lines count from 0.")
    return names
