"""One split of a segmentation data set: checked, with its masks read as they are needed."""

import concurrent.futures
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf

from keras_transformers.data import mask_classes, mask_folders
from keras_transformers.data.mask_files import LARGEST_VALUE, Colours, read_mask
from keras_transformers.data.splits import choose_split
from keras_transformers.errors import UserError
from keras_transformers.losses.pixel_loss import IGNORED


@dataclasses.dataclass(frozen=True)
class MaskedImage:
    """`size` is the upright (height, width), and `values` are those in the mask."""

    name: str
    path: Path
    mask: Path
    size: tuple[int, ...]
    values: frozenset[int]


@dataclasses.dataclass(frozen=True)
class MaskedImages:
    """`labels` has, for each value that a mask may hold, an index into `class_names` or 255."""

    location: Path
    class_names: Sequence[str]
    class_ids: Sequence[int]
    labels: np.ndarray
    colours: Colours
    images: Sequence[MaskedImage]

    def __len__(self) -> int:
        return len(self.images)

    def example_names(self) -> list[str]:
        return [image.name for image in self.images]

    def only(self, names: Sequence[str]) -> Self:
        wanted = set(names)
        return dataclasses.replace(self, images=[i for i in self.images if i.name in wanted])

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
        names = np.random.default_rng(seed).permutation(self.example_names()).tolist()
        count = min(max(1, round(share * len(self))), len(self) - 1)
        return self.only(names[count:]), self.only(names[:count])

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, encoded image, mask). With a seed, each is shuffled anew.

        A mask is packed into a string, so that those of different sizes can share a batch.
        """
        paths = [os.fsencode(image.path) for image in self.images]
        index = tf.data.Dataset.from_tensor_slices((paths, np.arange(len(self))))
        if shuffle_seed is not None:
            index = index.shuffle(len(self), seed=shuffle_seed)

        def labels(row: int) -> np.ndarray:
            image = self.images[row]
            return self.labels[read_mask(image.mask, image.path, self.colours)]

        def read(path: tf.Tensor, row: tf.Tensor) -> tuple[tf.Tensor, ...]:
            mask = tf.numpy_function(labels, [row], tf.uint8, stateful=False)
            return path, tf.io.read_file(path), tf.io.serialize_tensor(mask)

        return index.map(read, num_parallel_calls=tf.data.AUTOTUNE)


def unpacked(mask: tf.Tensor) -> tf.Tensor:
    """One of `stream`'s masks -> class indices, uint8 (height, width)."""
    return tf.ensure_shape(tf.io.parse_tensor(mask, tf.uint8), (None, None))


def read_split(data: Path, split: str | None, ignore: int | None) -> MaskedImages:
    """Reads every mask once, so that a bad one is named before any work is done."""
    folder = mask_folders.find(data)
    wanted = folder.splits[choose_split(split, folder.splits, data)]
    colours = folder.classes.colours if folder.classes else {}

    def checked(path: Path) -> MaskedImage:
        values = read_mask(folder.masks[path], path, colours)
        found = frozenset(np.flatnonzero(np.bincount(values.ravel())).tolist())
        name = path.relative_to(data).as_posix()
        return MaskedImage(name, path, folder.masks[path], values.shape, found)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        images = dict(zip(wanted, pool.map(checked, wanted), strict=True))
        # The other splits help to tell which classes there are, or where their numbers start.
        first = min(folder.classes.names) if folder.classes else None
        if not any(first in image.values for image in images.values()):
            others = sorted(folder.masks.keys() - images.keys())
            images |= zip(others, pool.map(checked, others), strict=True)
    first_seen = {x: image.mask for image in reversed(images.values()) for x in image.values}
    if set(first_seen) == {0, 1, 255} and ignore is None:
        _check_one_foreground(images.values(), first_seen)
    listed = folder.classes or mask_classes.from_values(first_seen, data)
    classes = listed.fitted(first_seen, ignore)

    values = list(classes.names)
    rest = values.index(classes.rest) if classes.rest in values else IGNORED
    labels = np.full(LARGEST_VALUE + 1, rest, "uint8")
    labels[list(classes.void)], labels[values] = IGNORED, range(len(values))
    names, own = list(classes.names.values()), [images[path] for path in wanted]
    examples = MaskedImages(data, names, classes.ids or values, labels, colours, own)
    if not examples.used_labels():
        raise UserError(f"{data}: every pixel of masks such as {own[0].mask} is ignored.")
    return examples


def _check_one_foreground(images: Iterable[MaskedImage], first_seen: dict[int, Path]) -> None:
    if not any({1, 255} <= image.values for image in images):
        raise UserError(
            f"{first_seen[1]} marks things with 1, {first_seen[255]} with 255, and no mask has "
            "both. Save them all alike; or, if 255 is to be ignored, set data.ignore to 255."
        )
