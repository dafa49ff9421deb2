"""Any task's data set as sharded TFRecords, with a manifest. docs/formats.md describes them."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import pydantic
import tensorflow as tf

from keras_transformers.data.class_names import index_file_for
from keras_transformers.data.data_set import DataSet, Examples
from keras_transformers.data.folders import is_visible
from keras_transformers.data.records import serialized
from keras_transformers.data.splits import TRAIN, VALIDATION, find_split
from keras_transformers.errors import UserError, listing
from keras_transformers.quiet import log
from keras_transformers.schema import Record
from keras_transformers.storage import (
    exists,
    read_bytes,
    read_json,
    remove_dead_drafts,
    staged,
    versioned_json,
    write_bytes,
    write_text,
)

MANIFEST = "packed.json"
SHARD_BYTES = 128 * 2**20
SHARD_NAME = r"^\w+-\d+\.tfrecord$"


class _Split(Record):
    examples: int
    shards: list[Annotated[str, pydantic.Field(pattern=SHARD_NAME)]]
    header: dict[str, Any]


class _Manifest(Record):
    task: str
    splits: dict[str, _Split]
    """Empty until every shard is written."""


type Unpacker = Callable[[Path, dict[str, Any], list[Path]], Examples]
"""(the folder, a split's header, its shards) -> its examples."""


def pack(data: DataSet, task: str, out: Path, skip_bad: bool) -> dict[str, int]:
    """Returns the number of examples in each split."""
    leftovers = _leftovers(out)
    splits = _usable_splits(data, skip_bad)
    _write_manifest(out, _Manifest(task=task, splits={}))
    remove_dead_drafts(out)
    for shard in leftovers:
        shard.unlink()
    written: dict[str, _Split] = {}
    for place, (name, examples) in enumerate(splits.items()):
        if index := index_file_for(examples.location):
            write_bytes(out / index.name, read_bytes(index))
        header, features = examples.packed()
        stem = name if re.fullmatch(r"[A-Za-z]\w*", name) else f"{place}_split"
        shards = _write_shards(out, stem, map(serialized, features))
        written[name] = _Split(examples=len(examples), shards=shards, header=header)
        log.info("Packed %d examples into %d shard(s) of %s.", len(examples), len(shards), stem)
    _write_manifest(out, _Manifest(task=task, splits=written))
    return {name or "all": split.examples for name, split in written.items()}


def _usable_splits(data: DataSet, skip_bad: bool) -> dict[str, Examples]:
    """A test split often has no labels, and a stray folder may look like a split."""
    needed, splits = [find_split(role, data.splits) for role in (TRAIN, VALIDATION)], {}
    with data.problems.reported(skip_bad):
        for name, read in data.splits.items():
            try:
                splits[name] = read().checked(data.problems, thorough=True)
            except UserError as error:
                if name in needed or needed == [None, None]:
                    raise
                log.warning("The split %r is left out: %s", name, error)
    return splits


def _leftovers(out: Path) -> list[Path]:
    """The shards of an attempt that did not finish. Anything else there is refused."""
    present = [path for path in out.iterdir() if is_visible(path.name)] if out.is_dir() else []
    is_unfinished = (out / MANIFEST).is_file() and not _read_manifest(out).splits
    if out.is_file() or (present and not is_unfinished):
        raise UserError(f"{out} is not an empty folder. Choose another --out.")
    return [path for path in present if re.match(SHARD_NAME, path.name)]


def _write_shards(out: Path, stem: str, records: Iterator[bytes]) -> list[str]:
    names: list[str] = []
    for first in records:
        names.append(f"{stem}-{len(names):05}.tfrecord")
        size = 0
        with staged(out / names[-1]) as draft:
            try:
                with tf.io.TFRecordWriter(str(draft)) as writer:
                    for record in itertools.chain([first], records):
                        writer.write(record)
                        if (size := size + len(record)) >= SHARD_BYTES:
                            break
            except tf.errors.OpError as error:
                raise OSError(error.message) from error
    return names


def _write_manifest(out: Path, manifest: _Manifest) -> None:
    write_text(out / MANIFEST, versioned_json("packed data", manifest.model_dump()))


def _read_manifest(folder: Path) -> _Manifest:
    return _Manifest.parse(read_json(folder / MANIFEST, "packed data"), folder / MANIFEST)


def find_splits(data: Path, task: str, unpack: Unpacker) -> dict[str, Callable[[], Examples]]:
    """Nothing, if `data` is not packed."""
    if not exists(data):
        raise UserError(f"{data} does not exist.")
    folder = data.parent if data.name == MANIFEST else data
    if not (folder.is_dir() and (folder / MANIFEST).is_file()):
        return {}
    manifest = _read_manifest(folder)
    if manifest.task != task:
        raise UserError(f"{folder} was packed for {manifest.task}, not for {task}.")
    if not manifest.splits:
        raise UserError(f"Packing into {folder} did not finish. Run `pack` again.")

    def read(split: _Split) -> Examples:
        shards = [folder / name for name in split.shards]
        if missing := [shard.name for shard in shards if not shard.is_file()]:
            raise UserError(f"{folder} lacks {len(missing)} shard(s): {listing(missing, 5)}.")
        examples = unpack(folder, split.header, shards)
        if len(examples) != split.examples:
            raise UserError(
                f"Shards such as {shards[0]} hold {len(examples)} examples, and {split.examples} "
                "were packed. Copy them again."
            )
        return examples

    return {name: functools.partial(read, split) for name, split in manifest.splits.items()}
