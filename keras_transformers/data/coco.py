"""Reads COCO JSON: `annotations/instances_<split>.json`, or a JSON file beside its images."""

import collections
import functools
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import pydantic

from keras_transformers.data.boxed_images import Annotated, Box, BoxedImages, collect
from keras_transformers.data.folders import Finder, files_under, subfolders
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.data.splits import UNSPLIT, role_of, split_word
from keras_transformers.errors import UserError, listing
from keras_transformers.schema import Record
from keras_transformers.storage import read_json, reading

# These lie beside the boxes in COCO's own archives.
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
CHUNK_BYTES = 2**24
# Enough names to tell which folder the images are in.
NAMES_TRIED = 500


class _Image(Record):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class _Annotation(Record):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = None
    area: float | None = None


class _Category(Record):
    id: int
    name: str
    supercategory: str | None = None


class _File(Record):
    images: list[_Image]
    annotations: list[dict[str, Any]]
    """Each is checked on its own, so that all bad ones are reported."""
    categories: list[_Category] = pydantic.Field(min_length=1)


def find_splits(data: Path, problems: Problems) -> dict[str, Callable[[], BoxedImages]]:
    if data.is_file():
        is_json = data.suffix.lower() == ".json"
        return {UNSPLIT: functools.partial(read, data, problems)} if is_json else {}
    found: dict[str, Path] = {}
    files = [path for path in files_under(data, ".json") if not path.name.startswith(OTHER_TASKS)]
    for path in filter(_has_sections, files):
        name = _split_name(path.relative_to(data))
        if found.setdefault(name, path) != path:
            raise UserError(
                f"{found[name]} and {path} hold the same split. Join them, put train or val in "
                "their names, or give one of them as the data."
            )
    for path in [] if found else files[:3]:
        problems.note(Kind.DAMAGED, f"{path} is not UTF-8 with {listing([*_File.model_fields])}.")
    return {name: functools.partial(read, path, problems) for name, path in found.items()}


def _has_sections(path: Path) -> bool:
    lacking, text = [f'"{name}"'.encode() for name in _File.model_fields], b""
    with reading(path), path.open("rb") as file:
        while lacking and (chunk := file.read(CHUNK_BYTES)):
            text = text[-16:] + chunk
            lacking = [name for name in lacking if name not in text]
    return not lacking


def _split_name(path: Path) -> str:
    names = (path.stem.removeprefix("instances_"), *reversed(path.parent.parts[-2:]))
    return next((name for name in names if split_word(name)), UNSPLIT)


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of a file, and would take gigabytes as Python's lists."""
    entry.pop("segmentation", None)
    return entry


def read(path: Path, problems: Problems) -> BoxedImages:
    content = _File.parse(read_json(path, hook=_without_mask), path)
    boxes: dict[str, list[Box]] = {str(image.id): [] for image in content.images}
    if len(boxes) < len(content.images):
        raise UserError(f"{path} gives one id to several images.")
    listed = {category.id for category in content.categories}
    annotations, spoilt = [], set()
    for at, entry in enumerate(content.annotations):
        try:
            each = _Annotation.parse(entry, path, ("annotations", str(at)))
            if str(each.image_id) not in boxes or each.category_id not in listed:
                raise UserError(
                    f"{path}: annotations.{at} has image_id {each.image_id!r} and category_id "
                    f"{each.category_id}, and the file does not list both."
                )
        except UserError as error:
            problems.note(Kind.BAD_BOX, error)
            spoilt.add(str(entry.get("image_id")).removesuffix(".0"))
        else:
            annotations.append(
                (each.image_id, each.category_id, each.bbox, each.iscrowd, each.area)
            )

    classes = _classes(content, {category for _, category, *_ in annotations}, path)
    labels = {id: label for label, id in enumerate(classes)}
    for image_id, category, (x, y, width, height), is_crowd, area in annotations:
        corners = x, y, x + width, y + height
        boxes[str(image_id)].append(Box(corners, labels[category], bool(is_crowd), area))
    folder, files = _find_images(path, [image.file_name for image in content.images])
    annotated = []
    for image, file in zip(content.images, files, strict=True):
        size = (image.height, image.width) if image.height and image.width else None
        if file is None:
            problems.note(Kind.MISSING, f"{path} lists what is not in {folder}: {image.file_name}")
        elif str(image.id) not in spoilt:
            annotated.append(Annotated(file, boxes[str(image.id)], size, path))
    return collect(path, folder, classes, annotated, problems)


def _classes(content: _File, used: set[int], path: Path) -> dict[int, str]:
    """By id. Roboflow lists the project as a category without boxes, above the real ones."""
    taken: set[str | None] = {
        category.name for category in content.categories if category.id in used
    }
    taken |= {each.supercategory for each in content.categories if each.supercategory != each.name}
    kept = [each for each in content.categories if each.id in used or each.name not in taken]
    for field in ("id", "name"):
        counts = collections.Counter(getattr(category, field) for category in kept)
        if repeated := [value for value, count in counts.items() if count > 1]:
            raise UserError(f"{path} gives several categories the {field} {listing(repeated)}.")
    return dict(sorted((category.id, category.name) for category in kept))


def _find_images(path: Path, names: list[str]) -> tuple[Path, list[Path | None]]:
    """The folder that holds them. Tools also write paths of the machine they ran on."""
    own = path.absolute().parent
    split = _split_name(path) or path.stem.removeprefix("instances_")
    roots = [root / place for root in (path.parent, own.parent) for place in ("", "images")]
    roots = [root for root in roots if root.is_dir()]
    named = (folder for root in roots for folder in subfolders(root))
    folders = [root / split for root in roots]
    folders += [
        folder
        for folder in named
        if role_of(folder.name) and role_of(folder.name) == role_of(split)
    ]
    folders += [root / place for root in roots for place in ("", "data", "JPEGImages")]
    parts = [PureWindowsPath(name).parts for name in names]
    endings = ([each[-length:] for each in parts] for length in (3, 2, 1))
    attempts = [parts, *(x for x in endings if x != parts and len(set(x)) == len(set(parts)))]
    finder, stride = Finder(), len(names) // NAMES_TRIED + 1

    def found(folder: Path, attempt: list[tuple[str, ...]]) -> list[Path | None]:
        return [finder.find(folder, each) if each else None for each in attempt]

    def missing(choice: tuple[Path, list[tuple[str, ...]]]) -> int:
        # The likelier folder wins if it has most, though another has files of all those names.
        tried = found(choice[0], choice[1][::stride])
        return tried.count(None) if 2 * tried.count(None) > len(tried) else 0

    folder, attempt = min(((x, attempt) for attempt in attempts for x in folders), key=missing)
    if names and not any(files := found(folder, attempt)):
        raise UserError(
            f"{path} lists {len(names)} image(s) that are not beside it, in images/ or in "
            f"{split}/: {listing(names, 5)}."
        )
    return folder, files if names else []
