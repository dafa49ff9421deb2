"""Reads Pascal VOC XML: `Annotations/` and `JPEGImages/`, or each XML file beside its image."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from keras_transformers.data.boxed_images import Annotated, Box, BoxedImages, collect
from keras_transformers.data.image_folder import (
    files_under,
    images_by_stem,
    report_skipped,
)
from keras_transformers.data.splits import ALIASES, by_split_folder, with_trainval_resolved
from keras_transformers.errors import UserError, listing
from keras_transformers.storage import read_bytes, read_text

CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclasses.dataclass(frozen=True)
class _Document:
    path: Path
    stated: PureWindowsPath
    size: tuple[float, float] | None
    objects: list[tuple[str, list[float]]]


def find_splits(data: Path) -> dict[str, Callable[[], BoxedImages]]:
    files = files_under(data, ".xml") if data.is_dir() else []
    if not any(map(_parse, files)):
        return {}
    # All splits are parsed, so that a class has the same number in each.
    documents = functools.cache(lambda: [d for d in map(_parse, files) if d is not None])
    members = _listed_splits(data, files) or by_split_folder(data, files)
    listed = {path for own in members.values() for path in own}
    return {
        name: functools.partial(_read, data, documents, own, listed)
        for name, own in members.items()
    }


def _listed_splits(data: Path, files: list[Path]) -> dict[str, list[Path]]:
    """By ImageSets/Main. Those of several years, as in VOCdevkit, are joined."""
    splits: dict[str, list[Path]] = {}
    for path in files_under(data, ".txt"):
        name, root = path.stem.lower(), path.parent.parent.parent
        if path.match("ImageSets/Main/*") and name in (*ALIASES, "trainval"):
            by_stem = {file.stem: file for file in files if file.is_relative_to(root)}
            stems = [line.strip() for line in read_text(path).split("\n") if line.strip()]
            if missing := [stem for stem in stems if stem not in by_stem]:
                raise UserError(f"{path} lists {len(missing)} without XML: {listing(missing, 5)}.")
            if stems:
                splits.setdefault(name, []).extend(by_stem[stem] for stem in stems)
    return with_trainval_resolved(splits)


def _parse(path: Path) -> _Document | None:
    """None for XML of another kind."""
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    if root.tag != "annotation":
        return None

    def number(parent: ElementTree.Element, tag: str, default: str = "") -> float:
        text = (parent.findtext(tag) or "").strip() or default
        try:
            return float(text)
        except ValueError:
            raise UserError(f"{path}: <{tag}> must be a number; got {text!r}.") from None

    objects = []
    for each in root.findall("object"):
        if not (name := (each.findtext("name") or "").strip()):
            raise UserError(f"{path} has an <object> without a <name>.")
        objects.append((name, [number(each, f"bndbox/{tag}") for tag in CORNERS]))
    height, width = (number(root, f"size/{tag}", default="0") for tag in ("height", "width"))
    size = (height, width) if height > 0 and width > 0 else None
    return _Document(
        path, PureWindowsPath((root.findtext("filename") or "").strip()), size, objects
    )


def _read(
    data: Path, documents: Callable[[], list[_Document]], own: list[Path], listed: set[Path]
) -> BoxedImages:
    report_skipped(
        [each.path for each in documents() if each.path not in listed], data, "in no split"
    )
    names = sorted({name for document in documents() for name, _ in document.objects})
    labels, wanted = {name: label for label, name in enumerate(names)}, set(own)
    images_in = functools.cache(images_by_stem)
    annotated, missing = [], []
    for document in (each for each in documents() if each.path in wanted):
        if image := _image_of(document, [images_in(at) for at in _folders(data, document.path)]):
            boxes = [Box(corners, labels[name]) for name, corners in document.objects]
            annotated.append(Annotated(image, boxes, document.size, document.path))
        else:
            missing.append(str(document.path))
    if missing:
        raise UserError(f"{len(missing)} annotation(s) have no image: {listing(missing, 5)}.")
    stems = {name for each in documents() for name in (each.path.stem, each.stated.stem)}
    beside = (images_in(folder) for folder in {each.path.parent for each in annotated})
    bare = [path for found in beside for stem in found.keys() - stems for path in found[stem]]
    report_skipped(sorted(bare), data, "without an XML file")
    return collect(data, data, names, range(len(names)), annotated)


def _image_of(document: _Document, folders: list[dict[str, list[Path]]]) -> Path | None:
    """Files are often renamed, while <filename> keeps what it was at the time."""
    for stem in (document.path.stem, document.stated.stem):
        for found in filter(None, (images.get(stem) for images in folders)):
            return next((path for path in found if path.suffix == document.stated.suffix), found[0])
    return None


def _folders(data: Path, path: Path) -> list[Path]:
    """Where an annotation's image may be: beside it, or where a folder of images stands in."""
    parts = path.parent.relative_to(data).parts
    swapped = (
        data.joinpath(*parts[:at], name, *parts[at + 1 :])
        for at in range(len(parts))
        for name in ("JPEGImages", "images", "Images")
    )
    return [path.parent, *swapped]
