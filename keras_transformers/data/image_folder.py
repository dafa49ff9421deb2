"""Reads a folder for each class: `[split/]class/image`."""

from pathlib import Path

from keras_transformers.data.folders import (
    children,
    images_under,
    is_image,
    report_skipped,
    subfolders,
)
from keras_transformers.data.labelled_images import LabelledImage, LabelledImages
from keras_transformers.data.splits import UNSPLIT, split_word
from keras_transformers.errors import UserError, listing


def find_splits(root: Path) -> dict[str, Path]:
    """Each split's folder of class folders."""
    folders = subfolders(root)
    nested = {folder.name: folder for folder in folders if subfolders(folder)}
    # A folder of pictures of trains is a class: a split has folders inside it.
    splits = [name for name in nested if split_word(name)]
    if len(splits) == 1:
        beside = [
            f.name for f in folders if not split_word(f.name) and any(map(is_image, children(f)))
        ]
        if beside:
            raise UserError(
                f"Cannot tell whether {root / splits[0]} is a split or, like {listing(beside, 3)}, "
                "a class. For a split, give that folder itself; for a class, rename it."
            )
    if splits:
        return nested
    # Archives unpack into one wrapping folder, and ImageNet's classes sit under `images`.
    if len(folders) == 1 and nested:
        return find_splits(folders[0])
    return {UNSPLIT: root}


def read(folder: Path) -> LabelledImages:
    by_class = {path.name: images_under(path) for path in subfolders(folder)}
    images = {name: found for name, found in by_class.items() if found}
    if not images:
        raise UserError(
            f"{folder} has no class folders with images in them. "
            "The layout is FOLDER/[split/]class/image.jpg, or TFRecord shards."
        )
    report_skipped([*filter(is_image, children(folder))], folder, "in no class folder")
    depth = len(folder.parts)
    labelled = [
        LabelledImage("/".join(path.parts[depth:]), path, label)
        for label, paths in enumerate(images.values())
        for path in paths
    ]
    return LabelledImages(folder, list(images), None, labelled)
