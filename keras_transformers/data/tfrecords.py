"""Reads sharded TFRecords of `tf.train.Example`, in the ImageNet and TensorFlow Datasets forms."""

import re
from pathlib import Path

from keras_transformers.data import records
from keras_transformers.data.examples import IMAGE_KEY
from keras_transformers.data.folders import children
from keras_transformers.data.labelled_images import LABEL_KEY, LabelledImage, LabelledImages
from keras_transformers.data.splits import ALIASES, UNSPLIT, split_word
from keras_transformers.errors import UserError, listing
from keras_transformers.storage import exists, read_text

SHARD_NAME = re.compile(r"(\.tfrec(ords?)?(-\d+-of-\d+)?|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE)
IMAGE_KEYS = (IMAGE_KEY, "image")
LABEL_KEYS = (LABEL_KEY, "label")
NAME_KEYS = ("image/class/synset", "image/class/text")
NAME_FILES = ("labels.txt", "classes.txt", "label.labels.txt")


def find_splits(root: Path) -> dict[str, list[Path]]:
    """Each split's shards, which are named after it or lie in its folder. Empty if none."""
    if root.is_file():
        return {UNSPLIT: [root]} if SHARD_NAME.search(root.name) else {}
    split_folders = [
        path
        for path in children(root)
        if path.name.lower() in ALIASES and exists(path) and path.is_dir()
    ]
    splits: dict[str, list[Path]] = {}
    for path in sorted(path for folder in (root, *split_folders) for path in children(folder)):
        if SHARD_NAME.search(path.name) and exists(path) and not path.is_dir():
            splits.setdefault(split_word(str(path.relative_to(root))) or UNSPLIT, []).append(path)
    return splits


def read(shards: list[Path], root: Path) -> LabelledImages:
    """Passes over the records once to count them and find their classes."""
    _check_complete(shards)
    found: list[tuple[records.RecordBytes, int]] = []
    names: dict[int, str] = {}
    for record, features in records.scan(shards):
        image, number, name = _parts(features, record.block.shard)
        found.append((record.at(image), number))
        names |= {number: name} if name else {}
    if not found:
        raise UserError(f"Shards such as {shards[0]} hold no records.")
    labels = {number: label for label, number in enumerate(sorted({number for _, number in found}))}
    folder = root if root.is_dir() else root.parent
    names = names or _names_from_file(folder, [*labels])
    images = [
        LabelledImage(f"{record.block.shard.name}#{record.index}", record, labels[number])
        for record, number in found
    ]
    return LabelledImages(folder, [names.get(x, str(x)) for x in labels], [*labels], images)


def _check_complete(shards: list[Path]) -> None:
    totals = {int(match[1]) for shard in shards if (match := re.search(r"-of-(\d+)", shard.name))}
    if totals and len(shards) < max(totals):
        raise UserError(f"{shards[0]} is one of {max(totals)} shards, and {len(shards)} are there.")


def _parts(features: records.Features, shard: Path) -> tuple[str, int, str | None]:
    """The image's key, the class number and, if there is one, the class name."""
    image, label, name = (
        next((key for key in choices if key in features), None)
        for choices in (IMAGE_KEYS, LABEL_KEYS, NAME_KEYS)
    )
    if image is None or label is None or len(features[label].int64_list.value) != 1:
        raise UserError(
            f"The records of {shard} need an image under {' or '.join(IMAGE_KEYS)} and one class "
            f"number under {' or '.join(LABEL_KEYS)}; they have "
            f"{listing(sorted(features)) or 'nothing'}."
        )
    if (number := features[label].int64_list.value[0]) < 0:
        raise UserError(f"{shard} has unlabelled records, with class {number}.")
    return image, number, name and records.first_bytes(features, name).decode(errors="replace")


def _names_from_file(folder: Path, class_ids: list[int]) -> dict[int, str]:
    """Line `n` of the file, counted from 0, names class `n`; or lines read `n:name`."""
    path = next((folder / name for name in NAME_FILES if (folder / name).is_file()), None)
    if path is None:
        return {}
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    numbered = [re.fullmatch(r"(\d+):\s*(.+)", line) for line in lines]
    names = {int(m[1]): m[2] for m in numbered if m} if all(numbered) else dict(enumerate(lines))
    if unnamed := [number for number in class_ids if not names.get(number)]:
        raise UserError(f"{path} has no name for class {listing(unnamed)}; lines count from 0.")
    return names
