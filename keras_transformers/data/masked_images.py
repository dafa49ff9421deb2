"""One split of a segmentation data set, whose masks are read as they are needed."""

import dataclasses
import io
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_transformers.data.examples import SIZE_KEY, ImageExamples, StoredImage, packed_images
from keras_transformers.data.graph_errors import in_python
from keras_transformers.data.image_headers import File, Header, read_header
from keras_transformers.data.mask_classes import MaskClasses
from keras_transformers.data.mask_files import LARGEST_VALUE, Colours, read_mask
from keras_transformers.errors import UserError
from keras_transformers.losses.pixel_loss import IGNORED
from keras_transformers.schema import Record

MASK_KEY = "image/segmentation/class/encoded"
VALUES_KEY, DIGEST_KEY = "image/segmentation/values", "image/segmentation/crc32"


@dataclasses.dataclass(frozen=True, slots=True)
class MaskedImage(StoredImage):
    """`values` are those in the mask, and `mask_digest` tells it from others."""

    header: Header = dataclasses.field(kw_only=True)
    mask: File
    values: frozenset[int]
    mask_digest: int

    @classmethod
    def read(cls, name: str, path: Path, mask: Path, colours: Colours) -> Self:
        values = read_mask(mask, path, header := read_header(path), colours).ravel()
        found = frozenset(np.flatnonzero(np.bincount(values)).tolist())
        return cls(name, path, mask, found, zlib.crc32(values.data), header=header)

    @property
    def size(self) -> tuple[int, int]:
        return self.header.upright


@dataclasses.dataclass(frozen=True)
class MaskedImages(ImageExamples[MaskedImage]):
    """`labels` has, for each value that a mask may hold, an index into `class_names` or 255."""

    class_ids: Sequence[int]
    classes: MaskClasses
    labels: np.ndarray

    @classmethod
    def of(cls, location: Path, classes: MaskClasses, images: Sequence[MaskedImage]) -> Self:
        """`classes` are fitted to the masks."""
        values = list(classes.names)
        rest = values.index(classes.rest) if classes.rest in values else IGNORED
        labels = np.full(LARGEST_VALUE + 1, rest, "uint8")
        labels[list(classes.void)], labels[values] = IGNORED, range(len(values))
        names, ids = list(classes.names.values()), classes.ids or values
        if not (examples := cls(location, names, ids, images, classes, labels)).used_labels():
            raise UserError(
                f"{location}: every pixel of masks such as {images[0].mask} is ignored."
            )
        return examples

    def used_labels(self) -> list[int]:
        values = frozenset().union(*(image.values for image in self.images))
        return sorted({int(self.labels[value]) for value in values} - {IGNORED})

    def relabelled(self, labels: dict[int, int], names: Sequence[str], ids: Sequence[int]) -> Self:
        new = np.full(IGNORED + 1, IGNORED, "uint8")
        new[list(labels)] = list(labels.values())
        return dataclasses.replace(self, class_names=names, class_ids=ids, labels=new[self.labels])

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        """(the rest, a seeded `share` of the images)."""
        if len(self) < 2:
            raise UserError(f"{self.location} has one image: none is left to validate on.")
        names = np.random.default_rng(seed).permutation([x.name for x in self.by_name()]).tolist()
        count = min(max(1, round(share * len(self))), len(self) - 1)
        return self.only(names[count:]), self.only(names[:count])

    def _values(self, image: MaskedImage) -> np.ndarray:
        return read_mask(image.mask, image.path, image.header, self.classes.colours)

    def targets(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """A mask is packed into a string, so that those of different sizes can share a batch."""

        def labels(row: int) -> np.ndarray:
            return self.labels[self._values(self.images[row])]

        return lambda row: tf.io.serialize_tensor(in_python(labels, [row], tf.uint8))

    def target_features(self, image: MaskedImage) -> dict[str, Any]:
        values = self._values(image).astype("uint8" if max(image.values) < 256 else "uint16")
        Image.fromarray(values).save(png := io.BytesIO(), "PNG")
        return {
            MASK_KEY: png.getvalue(),
            SIZE_KEY: image.size,
            VALUES_KEY: sorted(image.values),
            DIGEST_KEY: image.mask_digest,
        }

    def target_bytes(self, image: MaskedImage) -> bytes:
        return b"%d" % image.mask_digest

    def packed(self) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
        own = self.classes
        header = _Packed(names=own.names, void=sorted(own.void), rest=own.rest, ids=self.class_ids)
        return header.model_dump(mode="json"), super().packed()[1]


class _Packed(Record):
    """`MaskClasses` describes these."""

    names: Mapping[int, str]
    void: list[int]
    rest: int | None
    ids: Sequence[int]


def first_seen(images: Sequence[MaskedImage]) -> dict[int, File]:
    """Each value, and the first mask that holds it."""
    return {value: image.mask for image in reversed(images) for value in image.values}


def unpack(
    ignore: int | None, folder: Path, header: dict[str, Any], shards: list[Path]
) -> MaskedImages:
    images = [
        MaskedImage(
            name,
            content,
            content.at(MASK_KEY),
            frozenset(features[VALUES_KEY].int64_list.value),
            features[DIGEST_KEY].int64_list.value[0],
            header=Header(tuple(features[SIZE_KEY].int64_list.value), 1, ends_properly=True),
        )
        for name, content, features in packed_images(shards)
    ]
    classes = MaskClasses(str(folder), **dict(_Packed.parse(header, folder)))
    if ignore is not None:
        classes = classes.fitted(first_seen(images), ignore)
    return dataclasses.replace(MaskedImages.of(folder, classes, images), is_checked=True)


def unpacked(mask: tf.Tensor) -> tf.Tensor:
    """One of `stream`'s masks -> class indices, uint8 (height, width)."""
    return tf.ensure_shape(tf.io.parse_tensor(mask, tf.uint8), (None, None))
