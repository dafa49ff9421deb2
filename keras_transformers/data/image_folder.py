"""Reads a folder for each class: `[split/]class/image`."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformers.data.decoding import IMAGE_SUFFIXES
from keras_transformers.data.examples import LabelledImages
from keras_transformers.data.splits import UNSPLIT, split_word
from keras_transformers.errors import UserError, listing
from keras_transformers.quiet import log

SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def find_splits(root: Path) -> dict[str, Path]:
    """Each split's folder of class folders."""
    folders = subfolders(root)
    nested = {folder.name: folder for folder in folders if subfolders(folder)}
    # A folder of pictures of trains is a class: a split has folders inside it.
    splits = [name for name in nested if split_word(name)]
    if len(splits) == 1:
        beside = [
            f.name for f in folders if not split_word(f.name) and any(map(_is_image, f.iterdir()))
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
    report_skipped(
        [path for path in folder.iterdir() if _is_image(path)], folder, "in no class folder"
    )

    files = [path for found in images.values() for path in found]
    if unreadable := [str(path) for path in files if not os.access(path, os.R_OK)]:
        raise UserError(f"Broken links or no permission to read: {listing(unreadable)}.")
    paths = tf.constant([os.fsencode(path) for path in files])

    def reader(rows: np.ndarray, shuffle_seed: int | None) -> tf.data.Dataset:
        order = tf.data.Dataset.from_tensor_slices(rows)
        if shuffle_seed is not None:
            order = order.shuffle(len(rows), seed=shuffle_seed)
        return order.map(
            lambda row: (row, paths[row], tf.io.read_file(paths[row])),
            num_parallel_calls=tf.data.AUTOTUNE,
        )

    return LabelledImages(
        location=folder,
        class_names=list(images),
        class_ids=None,
        names=[path.relative_to(folder).as_posix() for path in files],
        labels=np.repeat(np.arange(len(images)), [len(found) for found in images.values()]),
        rows=np.arange(len(files)),
        reader=reader,
    )


def images_under(folder: Path) -> list[Path]:
    """Every image in a folder and its subfolders, in name order."""
    files = _visible_files(folder)
    others = [path for path in files if not _is_image(path)]
    report_skipped(others, folder, "not JPEG, PNG, WebP, BMP or GIF files")
    return [path for path in files if _is_image(path)]


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    return [path for path in _visible_files(folder) if path.suffix.lower() in suffixes]


def images_by_stem(folder: Path) -> dict[str, list[Path]]:
    """Those directly in `folder`, if there is one."""
    found: dict[str, list[Path]] = {}
    for path in filter(_is_image, sorted(folder.iterdir()) if folder.is_dir() else []):
        found.setdefault(path.stem, []).append(path)
    return found


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_FILES


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and is_visible(path.name)


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(e.path) for e in entries if is_visible(e.name) and e.is_dir())


def _visible_files(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = filter(is_visible, folders)
        files += [Path(parent, name) for name in names if is_visible(name)]
    return sorted(files)


def report_skipped(skipped: list[Path], folder: Path, reason: str) -> None:
    if skipped:
        names = listing([str(path.relative_to(folder)) for path in skipped], limit=3)
        log.warning("Skipped %d file(s) under %s, %s: %s", len(skipped), folder, reason, names)
