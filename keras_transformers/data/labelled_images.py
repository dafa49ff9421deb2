"""One split of a classification data set."""

import collections
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_transformers.data.examples import (
    ImageExamples,
    PackedClasses,
    StoredImage,
    packed_images,
)
from keras_transformers.errors import UserError

LABEL_KEY = "image/class/label"


@dataclasses.dataclass(frozen=True, slots=True)
class LabelledImage(StoredImage):
    label: int


class LabelledImages(ImageExamples[LabelledImage]):
    def relabelled(self, labels: list[int], names: list[str], ids: list[int]) -> Self:
        images: Any = [LabelledImage(i.name, i.path, labels[i.label]) for i in self.images]
        return dataclasses.replace(self, class_names=names, class_ids=ids, images=images)

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        """(the rest, a seeded `share` of each class). Each class keeps an example to train on."""
        by_class = collections.defaultdict(list)
        for image in self.by_name():
            by_class[image.label].append(image.name)
        random, rest, held = np.random.default_rng(seed), [], []
        for _, names in sorted(by_class.items()):
            members = [names[at] for at in random.permutation(len(names))]
            count = min(max(1, round(share * len(members))), len(members) - 1)
            rest += members[count:]
            held += members[:count]
        if not held:
            raise UserError(f"{self.location} has one image a class: none is left to validate on.")
        return self.only(rest), self.only(held)

    def targets(self) -> Callable[[tf.Tensor], tf.Tensor]:
        labels = tf.constant([image.label for image in self.images], tf.int32)
        return lambda row: labels[row]

    def target_features(self, image: LabelledImage) -> dict[str, Any]:
        return {LABEL_KEY: image.label}

    def target_bytes(self, image: LabelledImage) -> bytes:
        return b"%d" % image.label


def unpack(folder: Path, header: dict[str, Any], shards: list[Path]) -> LabelledImages:
    classes = PackedClasses.parse(header, folder)
    images = [
        LabelledImage(name, content, features[LABEL_KEY].int64_list.value[0])
        for name, content, features in packed_images(shards)
    ]
    return LabelledImages(folder, classes.class_names, classes.class_ids, images, is_checked=True)
