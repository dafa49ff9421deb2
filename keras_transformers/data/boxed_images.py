"""What every reader of boxes gives: one split's images, each with its objects."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf

from keras_transformers.data.image_sizes import upright_boxes
from keras_transformers.errors import UserError, listing
from keras_transformers.quiet import log

NO_LABEL = -1


@dataclasses.dataclass(frozen=True)
class Box:
    """Corners (x0, y0, x1, y1) in the annotation's units; `area` is a mask's, in those squared."""

    corners: Sequence[float]
    label: int
    is_crowd: bool = False
    area: float | None = None


@dataclasses.dataclass(frozen=True)
class Annotated:
    """An image as a file describes it, in `source`.

    `size` is the (height, width) that the boxes are measured in: (1, 1) for shares of the image,
    and None if the file does not say.
    """

    path: Path
    boxes: list[Box]
    size: tuple[float, float] | None
    source: Path


@dataclasses.dataclass(frozen=True)
class BoxedImage:
    """`objects` is (n, 5) as `MatchingLoss` takes it; `areas` and `size` are in upright pixels."""

    name: str
    path: Path
    size: tuple[int, int]
    objects: np.ndarray
    is_crowd: np.ndarray
    areas: np.ndarray

    @property
    def object_count(self) -> int:
        return int((~self.is_crowd).sum())


@dataclasses.dataclass(frozen=True)
class BoxedImages:
    """Labels index `class_names`, and `class_ids` are the data set's own numbers for those."""

    location: Path
    class_names: Sequence[str]
    class_ids: Sequence[int]
    images: Sequence[BoxedImage]

    def __len__(self) -> int:
        return len(self.images)

    def example_names(self) -> list[str]:
        return [image.name for image in self.images]

    def only(self, names: Sequence[str]) -> Self:
        wanted = set(names)
        return dataclasses.replace(self, images=[i for i in self.images if i.name in wanted])

    def used_labels(self) -> list[int]:
        return sorted({int(label) for image in self.images for label in image.objects[:, 4]})

    def relabelled(self, labels: dict[int, int], names: Sequence[str], ids: Sequence[int]) -> Self:
        def changed(image: BoxedImage) -> BoxedImage:
            objects = image.objects.copy()
            objects[:, 4] = [labels[int(label)] for label in objects[:, 4]]
            return dataclasses.replace(image, objects=objects)

        images = [*map(changed, self.images)]
        return dataclasses.replace(self, class_names=names, class_ids=ids, images=images)

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        """(the rest, a seeded `share` of the images). Both have some with objects."""
        order = [self.images[at] for at in np.random.default_rng(seed).permutation(len(self))]
        full = [image.name for image in order if image.object_count]
        empty = [image.name for image in order if not image.object_count]
        if len(full) < 2:
            raise UserError(
                f"{self.location} has one image with boxes: none is left to validate on."
            )
        count = min(max(1, round(share * len(full))), len(full) - 1)
        spare = round(share * len(empty))
        return self.only(full[count:] + empty[spare:]), self.only(full[:count] + empty[:spare])

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, encoded image, targets). With a seed, each is shuffled anew.

        The targets are `objects` and `crowds`, each (n, 5), `areas`, (n,), and `size`. A row is
        padding in one of the first two or in both; n is the same for all images.
        """
        counts = [len(image.objects) for image in self.images]
        table = np.concatenate([np.c_[i.objects, i.is_crowd, i.areas] for i in self.images])
        rows = tf.RaggedTensor.from_row_lengths(table.astype("float32"), counts)
        paths = [os.fsencode(image.path) for image in self.images]
        index = tf.data.Dataset.from_tensor_slices((paths, rows, [i.size for i in self.images]))
        if shuffle_seed is not None:
            index = index.shuffle(len(self), seed=shuffle_seed)

        def read(path: tf.Tensor, own: tf.Tensor, size: tf.Tensor) -> tuple:
            own = tf.pad(
                own, [[0, max(counts) - tf.shape(own)[0]], [0, 0]], constant_values=NO_LABEL
            )
            own = tf.ensure_shape(own, (max(counts), 7))
            objects, crowds = (tf.where(own[:, 5:6] == x, own[:, :5], NO_LABEL) for x in (0, 1))
            targets = {"objects": objects, "crowds": crowds, "areas": own[:, 6], "size": size}
            return path, tf.io.read_file(path), targets

        return index.map(read, num_parallel_calls=tf.data.AUTOTUNE)


def collect(
    location: Path,
    root: Path,
    class_names: Sequence[str],
    class_ids: Sequence[int],
    annotated: Iterable[Annotated],
) -> BoxedImages:
    """Checks each image against its annotation, and clips the boxes. Names are under `root`."""
    images, emptied = [], []
    sources: dict[Path, Path] = {}
    for each in annotated:
        if each.path in sources:
            raise UserError(f"{each.path} is annotated twice: {sources[each.path]}, {each.source}.")
        sources[each.path] = each.source
        corners = np.array([box.corners for box in each.boxes], "float64").reshape(-1, 4)
        if not np.isfinite(corners).all():
            raise UserError(f"{each.source}: a box of {each.path.name} is not a number.")
        size, shares = upright_boxes(each.path, corners, each.size, each.source)
        starts, ends = shares[:, :2].clip(0, 1), shares[:, 2:].clip(0, 1)
        kept = (ends > starts).all(axis=1)
        emptied += [each.path.name] * int((~kept).sum())

        scale = np.prod(size) / np.prod(each.size or size)
        plain = (ends - starts).prod(axis=1) * np.prod(size)
        areas = [
            box.area * scale if box.area else at for box, at in zip(each.boxes, plain, strict=True)
        ]
        objects = np.c_[(starts + ends) / 2, ends - starts, [box.label for box in each.boxes]]
        is_crowd = np.array([box.is_crowd for box in each.boxes], bool)
        name = Path(os.path.relpath(each.path, root)).as_posix()
        images.append(
            BoxedImage(name, each.path, size, objects[kept], is_crowd[kept], np.array(areas)[kept])
        )
    if emptied:
        log.warning(
            "%s: left out %d box(es) with no area inside the image, in %s.",
            *(location, len(emptied), listing(sorted(set(emptied)), 3)),
        )
    if not any(image.object_count for image in images):
        raise UserError(f"{location} has {len(images)} image(s) and no usable box.")
    return BoxedImages(location, class_names, class_ids, images)
