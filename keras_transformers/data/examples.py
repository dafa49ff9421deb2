"""What every reader of images gives: an index in memory, and content that is read when needed."""

import abc
import dataclasses
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_transformers.data import records
from keras_transformers.data.decoding import UNREADABLE, decode_image
from keras_transformers.data.graph_errors import in_python
from keras_transformers.data.image_headers import File, Header, read_header
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.schema import Record
from keras_transformers.storage import reading

IMAGE_KEY, NAME_KEY, SIZE_KEY = "image/encoded", "image/filename", "image/size"
# About ten seconds of decoding. A small image costs as much as one of `LEAST_PIXELS`.
PIXELS_DECODED, LEAST_PIXELS = 10**9, 10**5


@dataclasses.dataclass(frozen=True, slots=True)
class StoredImage:
    """`name` is relative to the data set. `header` is there if the reader needed it."""

    name: str
    path: File
    header: Header | None = dataclasses.field(default=None, kw_only=True)

    def read_bytes(self) -> bytes:
        with reading(self.path):
            return self.path.read_bytes()


class PackedClasses(Record):
    class_names: list[str]
    class_ids: list[int] | None


@dataclasses.dataclass(frozen=True)
class ImageExamples[Image: StoredImage](abc.ABC):
    """One split. Targets index `class_names`, and `class_ids` are the data set's own numbers.

    Packed images, which were checked then, have `is_checked`.
    """

    location: Path
    class_names: Sequence[str]
    class_ids: Sequence[int] | None
    images: Sequence[Image]
    is_checked: bool = dataclasses.field(default=False, kw_only=True)

    @abc.abstractmethod
    def targets(self) -> Callable[[tf.Tensor], Any]:
        """A function from an image's row to its target."""

    @abc.abstractmethod
    def target_features(self, image: Image) -> dict[str, Any]:
        """An image's target, to be packed."""

    @abc.abstractmethod
    def target_bytes(self, image: Image) -> bytes:
        """Something that changes when an image's target does."""

    def __len__(self) -> int:
        return len(self.images)

    def example_names(self) -> list[str]:
        return [image.name for image in self.images]

    def only(self, names: Sequence[str]) -> Self:
        wanted = set(names)
        return dataclasses.replace(self, images=[i for i in self.images if i.name in wanted])

    def by_name(self) -> list[Image]:
        """What is held out must not depend on the order, which packing changes."""
        return sorted(self.images, key=lambda image: image.name)

    def digest(self) -> int:
        digest = 0
        for image in self.images:
            digest = zlib.crc32(os.fsencode(image.name) + self.target_bytes(image), digest)
        return digest

    def _records(self) -> list[records.RecordBytes]:
        return [image.path for image in self.images if isinstance(image.path, records.RecordBytes)]

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        """The rows, in a random order that is quick to read."""
        own = self._records()
        return records.mixed(own, random) if own else random.permutation(len(self))

    def reader(self) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor, Any]]:
        """A function from a row to (name for messages, encoded image, target)."""
        names = tf.constant([os.fsencode(str(image.path)) for image in self.images], tf.string)
        are_records, target = bool(self._records()), self.targets()

        def content(row: int) -> np.ndarray:
            # As an object, since an array of strings drops the zeros at their end.
            return np.array(self.images[row].read_bytes(), object)

        def read(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Any]:
            name = names[row]
            encoded = in_python(content, [row], tf.string) if are_records else tf.io.read_file(name)
            return name, tf.ensure_shape(encoded, ()), target(row)

        return read

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        rows = np.arange(len(self))
        if shuffle_seed is not None:
            rows = self.shuffled(np.random.default_rng(shuffle_seed))
        return tf.data.Dataset.from_tensor_slices(rows).map(self.reader(), tf.data.AUTOTUNE)

    def checked(self, problems: Problems, thorough: bool) -> Self:
        """All headers are read. Files that end oddly are decoded, and in a small split all are."""
        if self.is_checked:
            return self
        known = [(image, image.header) for image in self.images if image.header]
        unknown = [image for image in self.images if not image.header]
        known += problems.each(Kind.DAMAGED, lambda x: (x, read_header(x.path)), unknown)
        is_small = sum(max(header.pixels, LEAST_PIXELS) for _, header in known) <= PIXELS_DECODED
        if not (all_of_them := is_small or thorough):
            log.info(
                "Checking the headers and ends of %d images, without decoding all.", len(known)
            )
        good = [image for image, header in known if header.ends_properly and not all_of_them]
        doubtful = [image for image, header in known if all_of_them or not header.ends_properly]
        good += problems.each(Kind.DAMAGED, _decodable, doubtful)
        if not good:
            raise UserError(f"{self.location} has no image that can be read.")
        return self.only([image.name for image in good])

    def packed(self) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
        ids = self.class_ids and list(self.class_ids)
        # Mixed, since a pass over records shuffles only so far.
        images = (self.images[row] for row in self.shuffled(np.random.default_rng(0)))
        return {"class_names": list(self.class_names), "class_ids": ids}, (
            {NAME_KEY: os.fsencode(x.name), IMAGE_KEY: x.read_bytes(), **self.target_features(x)}
            for x in images
        )


def packed_images(
    shards: Sequence[Path],
) -> Iterator[tuple[str, records.RecordBytes, records.Features]]:
    """Each image's name, its content and all its features."""
    for record, features in records.scan(shards):
        yield os.fsdecode(records.first_bytes(features, NAME_KEY)), record.at(IMAGE_KEY), features


def _decodable[Image: StoredImage](image: Image) -> Image:
    try:
        decode_image(tf.constant(image.read_bytes()))
    except tf.errors.InvalidArgumentError:
        raise UserError(f"{image.path} {UNREADABLE}") from None
    return image
