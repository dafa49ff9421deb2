"""Reads COCO JSON: `annotations/instances_<split>.json`, or a JSON file beside its images."""

import collections
import functools
import mmap
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import pydantic

from keras_transformers.data.boxed_images import Annotated, Box, BoxedImages, collect
from keras_transformers.data.image_folder import files_under, subfolders
from keras_transformers.data.splits import UNSPLIT, role_of, split_word
from keras_transformers.errors import UserError, listing
from keras_transformers.schema import Record
from keras_transformers.storage import read_json

# These lie beside the boxes in COCO's own archives.
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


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
    annotations: list[_Annotation]
    categories: list[_Category] = pydantic.Field(min_length=1)


def find_splits(data: Path) -> dict[str, Callable[[], BoxedImages]]:
    if data.is_file():
        return {UNSPLIT: functools.partial(read, data)} if data.suffix.lower() == ".json" else {}
    found: dict[str, Path] = {}
    for path in files_under(data, ".json"):
        if not path.name.startswith(OTHER_TASKS) and _has_sections(path):
            name = _split_name(path.relative_to(data))
            if found.setdefault(name, path) != path:
                raise UserError(
                    f"{found[name]} and {path} hold the same split. Join them, put train or val in "
                    "their names, or give one of them as the data."
                )
    return {name: functools.partial(read, path) for name, path in found.items()}


def _has_sections(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(f'"{name}"'.encode()) >= 0 for name in _File.model_fields)


def _split_name(path: Path) -> str:
    names = (path.stem.removeprefix("instances_"), *reversed(path.parent.parts[-2:]))
    return next((name for name in names if split_word(name)), UNSPLIT)


def read(path: Path) -> BoxedImages:
    content = _File.parse(read_json(path), path)
    categories = _categories(content, path)
    labels = {category.id: label for label, category in enumerate(categories)}
    boxes: dict[str, list[Box]] = {str(image.id): [] for image in content.images}
    if len(boxes) < len(content.images):
        raise UserError(f"{path} gives one id to several images.")
    for at, each in enumerate(content.annotations):
        if str(each.image_id) not in boxes or each.category_id not in labels:
            raise UserError(
                f"{path}: annotations.{at} has image_id {each.image_id!r} and category_id "
                f"{each.category_id}, and the file does not list both."
            )
        x, y, width, height = each.bbox
        corners, label = (x, y, x + width, y + height), labels[each.category_id]
        boxes[str(each.image_id)].append(Box(corners, label, bool(each.iscrowd), each.area))

    folder, files = _find_images(path, [image.file_name for image in content.images])
    annotated = (
        Annotated(
            file, boxes[str(i.id)], (i.height, i.width) if i.height and i.width else None, path
        )
        for i, file in zip(content.images, files, strict=True)
    )
    return collect(path, folder, [c.name for c in categories], list(labels), annotated)


def _categories(content: _File, path: Path) -> list[_Category]:
    """By id. Roboflow lists the project as a category without boxes, above the real ones."""
    used = {annotation.category_id for annotation in content.annotations}
    taken: set[str | None] = {
        category.name for category in content.categories if category.id in used
    }
    taken |= {each.supercategory for each in content.categories if each.supercategory != each.name}
    kept = [each for each in content.categories if each.id in used or each.name not in taken]
    for field in ("id", "name"):
        counts = collections.Counter(getattr(category, field) for category in kept)
        if repeated := [value for value, count in counts.items() if count > 1]:
            raise UserError(f"{path} gives several categories the {field} {listing(repeated)}.")
    return sorted(kept, key=lambda category: category.id)


def _find_images(path: Path, names: list[str]) -> tuple[Path, list[Path]]:
    """The one folder that holds them all. Tools also write paths of the machine they ran on."""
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
    attempts = [parts]
    if len({each[-1:] for each in parts}) == len(set(parts)):
        attempts.append([each[-1:] for each in parts])
    fewest_missing = names
    for attempt in attempts:
        for folder in filter(Path.is_dir, folders):
            files = [folder.joinpath(*each) for each in attempt]
            missing = [name for name, f in zip(names, files, strict=True) if not f.is_file()]
            if not missing:
                return folder, files
            fewest_missing = min(fewest_missing, missing, key=len)
    raise UserError(
        f"{path} lists {len(fewest_missing)} image(s) that are not beside it, in images/ or in "
        f"{split}/: {listing(fewest_missing, 5)}."
    )
