"""Reads Pascal VOC XML: `Annotations/` and `JPEGImages/`, or each XML file beside its image."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from keras_transformers.data.boxed_images import Annotated, Box, BoxedImages, collect
from keras_transformers.data.folders import (
    composed,
    files_under,
    images_by_stem,
    is_under,
    report_skipped,
)
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.data.splits import ALIASES, by_split_folder, with_trainval_resolved
from keras_transformers.errors import UserError
from keras_transformers.limits import LARGEST_TEXT_FILE
from keras_transformers.storage import read_bytes, read_text

CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclasses.dataclass(frozen=True)
class _Document:
    path: Path
    stated: PureWindowsPath
    size: tuple[float, float] | None
    objects: list[tuple[str, list[float]]]


def find_splits(data: Path, problems: Problems) -> dict[str, Callable[[], BoxedImages]]:
    files = files_under(data, ".xml") if data.is_dir() else []
    # All splits are parsed, so that a class has the same number in each.
    if not (documents := [*filter(None, problems.each(Kind.BAD_BOX, _parse, files))]):
        return {}
    members = _listed_splits(data, files, problems) or by_split_folder(data, files)
    listed = {path for own in members.values() for path in own}
    report_skipped(
        [each.path for each in documents if each.path not in listed], data, "in no split"
    )
    return {
        name: functools.partial(_read, data, documents, set(own), problems)
        for name, own in members.items()
    }


def _listed_splits(data: Path, files: list[Path], problems: Problems) -> dict[str, list[Path]]:
    """By ImageSets/Main. Those of several years, as in VOCdevkit, are joined."""
    splits: dict[str, list[Path]] = {}
    for path in files_under(data, ".txt"):
        name, root = path.stem.lower(), path.parent.parent.parent
        if path.match("ImageSets/Main/*") and name in (*ALIASES, "trainval"):
            own = [file for file in files if is_under(root, file)]
            # CVAT lists what is in a subfolder of Annotations/ with that folder.
            named = {composed(f.stem): f for f in own}
            named |= {
                composed("/".join((*f.parts[len(root.parts) + 1 : -1], f.stem))): f for f in own
            }
            for stem in filter(None, map(str.strip, composed(read_text(path)).splitlines())):
                if stem in named:
                    splits.setdefault(name, []).append(named[stem])
                else:
                    problems.note(Kind.MISSING, f"{path} lists {stem!r}, which has no XML file.")
    return with_trainval_resolved(splits)


def _parse(path: Path) -> _Document | None:
    """None for XML of another kind."""
    content = read_bytes(path, LARGEST_TEXT_FILE)
    # Without the zeros that UTF-16 has between the letters.
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise UserError(f"{path} declares XML entities, which are never expanded.")
    try:
        root = ElementTree.fromstring(content.lstrip())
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
    data: Path, documents: list[_Document], own: set[Path], problems: Problems
) -> BoxedImages:
    names = sorted({name for document in documents for name, _ in document.objects})
    labels = {name: label for label, name in enumerate(names)}
    images_in = functools.cache(images_by_stem)
    images_near = functools.cache(lambda at: [*map(images_in, _folders(data, at))])
    annotated = []
    for document in (each for each in documents if each.path in own):
        if image := _image_of(document, images_near(document.path.parent)):
            boxes = [Box(corners, labels[name]) for name, corners in document.objects]
            annotated.append(Annotated(image, boxes, document.size, document.path))
        else:
            problems.note(Kind.MISSING, f"There is no image for {document.path}.")
    stems = {composed(path.stem) for each in documents for path in (each.path, each.stated)}
    beside = (images_in(folder) for folder in {each.path.parent for each in annotated})
    bare = [path for found in beside for stem in found.keys() - stems for path in found[stem]]
    report_skipped(sorted(bare), data, "without a usable XML file")
    return collect(data, data, dict(enumerate(names)), annotated, problems)


def _image_of(document: _Document, folders: list[dict[str, list[Path]]]) -> Path | None:
    """Files are often renamed, while <filename> keeps what it was at the time."""
    for stem in (document.path.stem, document.stated.stem):
        for found in filter(None, (images.get(composed(stem)) for images in folders)):
            return next((path for path in found if path.suffix == document.stated.suffix), found[0])
    return None


def _folders(data: Path, annotations: Path) -> list[Path]:
    """Where the images may be: beside their annotations, or where a folder of images stands in."""
    parts = annotations.relative_to(data).parts
    swapped = (
        data.joinpath(*parts[:at], name, *parts[at + 1 :])
        for at in range(len(parts))
        for name in ("JPEGImages", "images", "Images")
    )
    return [annotations, *swapped]
