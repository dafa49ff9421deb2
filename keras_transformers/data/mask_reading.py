"""Opens a segmentation data set. Every mask is read once, to learn which values there are."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from keras_transformers.data import mask_classes, mask_folders, masked_images, packing
from keras_transformers.data.data_set import DataSet
from keras_transformers.data.mask_classes import OutOfRangeError
from keras_transformers.data.masked_images import MaskedImage, MaskedImages, first_seen
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.errors import UserError


def open_data(data: Path, ignore: int | None) -> DataSet:
    problems, unpack = Problems(data), functools.partial(masked_images.unpack, ignore)
    if packed := packing.find_splits(data, "segmentation", unpack):
        return DataSet(data, packed, problems)
    folder = mask_folders.find(data, problems)
    colours = folder.classes.colours if folder.classes else {}

    @functools.cache
    def image(path: Path) -> MaskedImage:
        name = path.relative_to(data).as_posix()
        return MaskedImage.read(name, path, folder.masks[path], colours)

    def read(wanted: list[Path]) -> MaskedImages:
        if not (own := problems.each(Kind.DAMAGED, image, wanted)):
            raise UserError(f"{data} has no mask that can be used.")
        # The other splits help to tell which classes there are, or where their numbers start.
        first, seen = min(folder.classes.names) if folder.classes else None, own
        if not any(first in each.values for each in own):
            others = sorted(folder.masks.keys() - set(wanted))
            seen = own + problems.each(Kind.DAMAGED, image, others)
        values = first_seen(seen)
        if set(values) == {0, 1, 255} and ignore is None:
            _check_one_foreground(seen, values)
        listed = folder.classes or mask_classes.from_values(values, data)
        try:
            classes = listed.fitted(values, ignore)
        except OutOfRangeError as error:
            wrong = _rare(error.values, seen)
            for each in (each for each in seen if each.values & wrong):
                problems.note(
                    Kind.DAMAGED, OutOfRangeError(listed, sorted(each.values & wrong), each.mask)
                )
            own, seen = ([x for x in images if not x.values & wrong] for images in (own, seen))
            if not own:
                raise
            classes = listed.fitted(first_seen(seen), ignore)
        return MaskedImages.of(data, classes, own)

    splits = {name: functools.partial(read, paths) for name, paths in folder.splits.items()}
    return DataSet(data, splits, problems)


def _rare(values: list[int], images: Sequence[MaskedImage]) -> set[int]:
    """Those that are the faults of some masks. One that most have is the data set's way."""
    return {x for x in values if 2 * sum(x in image.values for image in images) < len(images)}


def _check_one_foreground(images: Sequence[MaskedImage], values: Mapping[int, object]) -> None:
    if not any({1, 255} <= image.values for image in images):
        raise UserError(
            f"{values[1]} marks things with 1, {values[255]} with 255, and no mask has "
            "both. Save them all alike; or, if 255 is to be ignored, set data.ignore to 255."
        )
