"""What every reader of boxes gives: one split's images, each with its objects."""

import collections
import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_transformers.data.examples import (
    SIZE_KEY,
    ImageExamples,
    PackedClasses,
    StoredImage,
    packed_images,
)
from keras_transformers.data.image_headers import Header, read_header
from keras_transformers.data.image_sizes import upright_boxes
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.errors import UserError
from keras_transformers.limits import MOST_BOXES

BOXES_KEY = "image/boxes"
NO_LABEL = -1


@dataclasses.dataclass(frozen=True, slots=True)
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


@dataclasses.dataclass(frozen=True, slots=True)
class BoxedImage(StoredImage):
    """`size` is upright. `boxes`, float32 (n, 7), has `objects`, 1 for a crowd, and the area."""

    size: tuple[int, int]
    boxes: np.ndarray

    @property
    def objects(self) -> np.ndarray:
        """(n, 5), as `MatchingLoss` takes them."""
        return self.boxes[:, :5]

    @property
    def object_count(self) -> int:
        return len(self.boxes) - int(np.count_nonzero(self.boxes[:, 5]))


class BoxedImages(ImageExamples[BoxedImage]):
    class_ids: Sequence[int]

    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """All the boxes, and where each image's end."""
        ends = np.cumsum([len(image.boxes) for image in self.images])
        return np.concatenate([image.boxes for image in self.images]), ends

    def used_labels(self) -> list[int]:
        return np.unique(self._table()[0][:, 4]).astype(int).tolist()

    def relabelled(self, labels: dict[int, int], names: Sequence[str], ids: Sequence[int]) -> Self:
        table, ends = self._table()
        table[:, 4] = [labels[label] for label in table[:, 4].tolist()]
        pairs = zip(self.images, np.split(table, ends[:-1]), strict=True)
        images: Any = [BoxedImage(x.name, x.path, x.size, boxes) for x, boxes in pairs]
        return dataclasses.replace(self, class_names=names, class_ids=ids, images=images)

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        """(the rest, a seeded `share` of the images). Both have some with objects."""
        images = self.by_name()
        order = [images[at] for at in np.random.default_rng(seed).permutation(len(self))]
        full = [image.name for image in order if image.object_count]
        empty = [image.name for image in order if not image.object_count]
        if len(full) < 2:
            raise UserError(
                f"{self.location} has one image with boxes: none is left to validate on."
            )
        count = min(max(1, round(share * len(full))), len(full) - 1)
        spare = round(share * len(empty))
        return self.only(full[count:] + empty[spare:]), self.only(full[:count] + empty[:spare])

    def targets(self) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        """`objects` and `crowds`, each (n, 5), `areas`, (n,), and `size`.

        A row is padding in one of the first two or in both; n is the same for all images.
        """
        boxes, ends = self._table()
        most = max(len(image.boxes) for image in self.images)
        table, edges = tf.constant(boxes), tf.constant(np.r_[0, ends])
        sizes = tf.constant(np.array([image.size for image in self.images], "int32"))

        def read(row: tf.Tensor) -> dict[str, tf.Tensor]:
            own = table[edges[row] : edges[row + 1]]
            own = tf.pad(own, [[0, most - tf.shape(own)[0]], [0, 0]], constant_values=NO_LABEL)
            own = tf.ensure_shape(own, (most, 7))
            objects, crowds = (tf.where(own[:, 5:6] == x, own[:, :5], NO_LABEL) for x in (0, 1))
            return {"objects": objects, "crowds": crowds, "areas": own[:, 6], "size": sizes[row]}

        return read

    def target_features(self, image: BoxedImage) -> dict[str, Any]:
        return {SIZE_KEY: image.size, BOXES_KEY: image.boxes}

    def target_bytes(self, image: BoxedImage) -> bytes:
        return image.boxes.tobytes()


def unpack(folder: Path, header: dict[str, Any], shards: list[Path]) -> BoxedImages:
    classes = PackedClasses.parse(header, folder)
    images = [
        BoxedImage(
            name,
            content,
            tuple(features[SIZE_KEY].int64_list.value),
            np.array(features[BOXES_KEY].float_list.value, "float32").reshape(-1, 7),
        )
        for name, content, features in packed_images(shards)
    ]
    return BoxedImages(folder, classes.class_names, classes.class_ids, images, is_checked=True)


def collect(
    location: Path,
    root: Path,
    classes: dict[int, str],
    annotated: Sequence[Annotated],
    problems: Problems,
) -> BoxedImages:
    """Checks each image against its annotation. Names are under `root`; `classes` are by id."""
    images = []
    sources = collections.defaultdict(list)
    for each in annotated:
        sources[each.path].append(each.source)
    for each, header in problems.each(Kind.DAMAGED, lambda x: (x, read_header(x.path)), annotated):
        with problems.noting(Kind.BAD_BOX):
            if len(own := sources[each.path]) > 1:
                raise UserError(f"{each.path} is annotated twice: {own[0]}, {own[1]}.")
            name = os.path.relpath(each.path, root).replace(os.sep, "/")
            boxes = _clipped(each, header, problems)
            images.append(BoxedImage(name, each.path, header.upright, boxes, header=header))
    if not any(image.object_count for image in images):
        raise UserError(f"{location} has {len(images)} image(s) and no usable box.")
    return BoxedImages(location, [*classes.values()], [*classes], images)


def _clipped(image: Annotated, header: Header, problems: Problems) -> np.ndarray:
    """`BoxedImage.boxes`."""
    if len(image.boxes) > MOST_BOXES:
        raise UserError(f"{image.source} gives {image.path.name} over {MOST_BOXES:,} boxes.")
    rows = [(*box.corners, box.label, box.is_crowd, box.area or 0) for box in image.boxes]
    table = np.array(rows, "float64").reshape(-1, 7)
    if not np.isfinite(table).all():
        raise UserError(f"{image.source}: a box of {image.path.name} is not a number.")
    shares = upright_boxes(image.path, header, table[:, :4], image.size, image.source).clip(0, 1)
    sides = shares[:, 2:] - shares[:, :2]
    table[:, :2], table[:, 2:4] = shares[:, :2] + sides / 2, sides
    # An area that is stated is a mask's, in the annotation's units.
    height, width = image.size or header.upright
    areas = np.where(table[:, 6], table[:, 6] / (height * width), sides[:, 0] * sides[:, 1])
    table[:, 6] = areas * header.pixels
    kept = sides.min(axis=1) > 0
    for at in np.flatnonzero(~kept):
        problems.note(Kind.NO_AREA, f"{image.source}: box {at + 1} of {image.path.name}")
    return table[kept].astype("float32")
