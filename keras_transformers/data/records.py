"""TFRecord shards of `tf.train.Example`: read in order, or record by record through a cache."""

import dataclasses
import functools
import gzip
import io
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_transformers.data.graph_errors import cause_of
from keras_transformers.errors import UserError
from keras_transformers.storage import reading

type Features = Mapping[str, tf.train.Feature]

# A pass visits the blocks in a random order, and mixes the records of this many at a time.
BLOCK_BYTES, BLOCKS_MIXED, BLOCKS_KEPT = 2**21, 96, 128
# A record follows its length and a checksum of that, and has a checksum after it.
BEFORE, AFTER = 12, 4


@dataclasses.dataclass(eq=False)
class Block:
    """Neighbouring records, which are read together. `file` is `shard` without compression."""

    number: int
    shard: Path
    file: Path
    start: int
    size: int
    content: Callable[[Block], bytes]


@dataclasses.dataclass(frozen=True, slots=True)
class RecordBytes:
    """The bytes under `key` in one record. It stands in for the `Path` of a file."""

    block: Block
    index: int
    start: int
    size: int
    key: str = ""

    def __str__(self) -> str:
        return f"{self.block.shard}, record {self.index},"

    def at(self, key: str) -> RecordBytes:
        return RecordBytes(self.block, self.index, self.start, self.size, key)

    def read_bytes(self) -> bytes:
        serialized = self.block.content(self.block)[self.start : self.start + self.size]
        return first_bytes(_parsed(serialized, self.block.shard), self.key)

    def open(self, mode: str = "rb") -> io.BytesIO:
        return io.BytesIO(self.read_bytes())


def first_bytes(features: Features, key: str) -> bytes:
    return next(iter(features[key].bytes_list.value), b"")


def serialized(features: Mapping[str, Any]) -> bytes:
    """Each value is bytes, or an array of integers or floats."""
    example = tf.train.Example()
    for key, value in features.items():
        feature = example.features.feature[key]
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        else:
            numbers = np.ravel(value)
            kind = feature.float_list if numbers.dtype.kind == "f" else feature.int64_list
            kind.value.extend(numbers.tolist())
    return example.SerializeToString()


def examples_in(shard: Path, file: Path | None = None) -> Iterator[tuple[int, Features]]:
    """Each record's size and features, with its checksum verified."""
    try:
        for batch in tf.data.TFRecordDataset(str(file or shard)).batch(64).as_numpy_iterator():
            yield from ((len(record), _parsed(record, shard)) for record in batch)
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read the records of {shard}: {cause_of(error)}") from error


def _parsed(record: bytes, shard: Path) -> Features:
    try:
        return tf.train.Example.FromString(record).features.feature
    except DecodeError as error:
        raise UserError(f"{shard} is damaged, or is not a TFRecord of tf.train.Example.") from error


def scan(shards: Sequence[Path]) -> Iterator[tuple[RecordBytes, Features]]:
    """Every record, with a handle to read it again by."""

    @functools.lru_cache(BLOCKS_KEPT)
    def content(block: Block) -> bytes:
        with reading(block.shard), block.file.open("rb") as file:
            file.seek(block.start)
            return file.read(block.size)

    number = 0
    for shard in shards:
        file = _unzipped(shard, content) if shard.suffix.lower() == ".gz" else shard
        block = None
        for index, (size, features) in enumerate(examples_in(shard, file)):
            if block is None or block.size >= BLOCK_BYTES:
                start, number = block.start + block.size if block else 0, number + 1
                block = Block(number, shard, file, start, 0, content)
            yield RecordBytes(block, index, block.size + BEFORE, size), features
            block.size += BEFORE + size + AFTER


def _unzipped(shard: Path, owner: object) -> Path:
    """A temporary copy that lasts as long as `owner`: gzip cannot be read from the middle."""
    folder = tempfile.mkdtemp(prefix="keras-transformers-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    copy = Path(folder, "records")
    try:
        with shard.open("rb") as file, gzip.open(file) as content, copy.open("wb") as unzipped:
            shutil.copyfileobj(content, unzipped)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot unzip {shard} into {folder}: {error}.") from error
    return copy


def mixed(records: Sequence[RecordBytes], random: np.random.Generator) -> np.ndarray:
    """A random order in which each block is read about once."""
    _, blocks = np.unique([record.block.number for record in records], return_inverse=True)
    count = blocks.max() + 1
    # Windows of equal size, so that the last is not a few blocks on their own.
    windows = random.permutation(count)[blocks] % -(-count // BLOCKS_MIXED)
    return np.lexsort((random.random(len(records)), windows))
