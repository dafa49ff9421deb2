"""Reads YOLO text: a file for each image, under `labels/` in place of `images/`, or beside it."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

from keras_transformers.data.boxed_images import Annotated, Box, BoxedImages, collect
from keras_transformers.data.decoding import IMAGE_SUFFIXES
from keras_transformers.data.folders import composed, files_under, report_skipped
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.data.splits import by_split_folder
from keras_transformers.data.yolo_project import YAML_SUFFIXES, Project
from keras_transformers.errors import UserError, listing
from keras_transformers.quiet import log
from keras_transformers.storage import read_text

# A box may stick out of its image, but one that is this far out is in pixels, or is a keypoint.
LARGEST_SHARE = 2.0


def find_splits(data: Path, problems: Problems) -> dict[str, Callable[[], BoxedImages]]:
    if data.is_file() and data.suffix.lower() not in YAML_SUFFIXES:
        return {}
    root = data if data.is_dir() else Project.at(data).root
    texts, images = files_under(root, ".txt"), files_under(root, *IMAGE_SUFFIXES)
    by_key = {_key(root, text): text for text in texts}
    files = {image: file for image in images if (file := _label_file(_key(root, image), by_key))}
    if not files:
        return {}
    project, unclaimed = Project.at(data), sorted(set(texts) - set(files.values()))
    splits = project.listed_splits(images, unclaimed, problems)
    if not splits:
        # Other folders hold such things as plots of an earlier run.
        folders = {image.parent for image in files}
        own = [
            image for image in images if image.parent in folders or "images" in _key(root, image)
        ]
        splits = by_split_folder(root, own)
    for name in [name for name, own in splits.items() if files.keys().isdisjoint(own)]:
        report_skipped(splits.pop(name), root, f"since the split {name!r} has no label files")
    unlisted = sorted(files.keys() - {image for own in splits.values() for image in own})
    report_skipped(unlisted, root, "in no split")
    return {
        name: functools.partial(_read, project, own, files, unclaimed, problems)
        for name, own in splits.items()
    }


def _key(root: Path, path: Path) -> tuple[str, ...]:
    """Data sets that were made on Windows are careless of case."""
    folders = path.parts[len(root.parts) : -1]
    return (*(composed(part).lower() for part in folders), composed(path.stem))


def _label_file(image: tuple[str, ...], texts: dict[tuple[str, ...], Path]) -> Path | None:
    places = [at for at, part in enumerate(image[:-1]) if part == "images"]
    keys = [(*image[:at], "labels", *image[at + 1 :]) for at in reversed(places)]
    return next(filter(None, map(texts.get, [*keys, image])), None)


def _read(
    project: Project,
    images: list[Path],
    files: dict[Path, Path],
    unclaimed: list[Path],
    problems: Problems,
) -> BoxedImages:
    """`files` has each image's labels, and no image has claimed the `unclaimed` texts."""
    data = project.root
    folders = {files[image].parent for image in images if image in files} - {data}
    for text in unclaimed:
        is_label = text.parent in folders or "labels" in _key(data, text)[:-1]
        if is_label and text.name != "classes.txt":
            problems.note(Kind.NO_IMAGE, text)
    if absent := sum(image not in files for image in images):
        log.warning("%s: %d image(s) have no label file, and count as empty.", data, absent)

    has_keypoints = "kpt_shape" in project.settings
    rows = problems.each(
        Kind.BAD_BOX, lambda x: (x, _boxes(files[x], has_keypoints) if x in files else []), images
    )
    classes = project.class_names()
    if classes is None:
        log.warning("%s has no data.yaml or classes.txt, so its classes are named by number.", data)
        classes = {id: str(id) for id in sorted({box.label for _, own in rows for box in own})}
    labels = {id: label for label, id in enumerate(classes)}
    annotated = []
    for image, boxes in rows:
        file = files.get(image, image)
        if unknown := sorted({box.label for box in boxes} - labels.keys()):
            cause = f"has the class {unknown[0]}; the names are for {listing([*labels])}."
            problems.note(Kind.BAD_BOX, f"{file} {cause}")
        else:
            own = [Box(box.corners, labels[box.label]) for box in boxes]
            annotated.append(Annotated(image, own, (1, 1), file))
    return collect(data, data, classes, annotated, problems)


def _boxes(path: Path, has_keypoints: bool) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        try:
            values = [float(word) for word in line.split()]
        except ValueError as error:
            raise UserError(f"{path}:{number} is not a row of numbers: {error}.") from None
        if values:
            boxes.append(
                _box(values[0], values[1 : 5 if has_keypoints else None], f"{path}:{number}")
            )
    return boxes


def _box(label: float, values: list[float], place: str) -> Box:
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if not label.is_integer() or label < 0 or not (len(values) == 4 or is_polygon):
        raise UserError(
            f"{place} must hold a class number, then centre x, centre y, width and height, or a "
            "polygon's points."
        )
    if not all(map(math.isfinite, values)):
        raise UserError(f"{place} has a value that is not a number.")
    if max(values) >= LARGEST_SHARE:
        raise UserError(f"{place} has {max(values):g}. YOLO boxes are shares of the image, 0 to 1.")
    if is_polygon:
        xs, ys = values[0::2], values[1::2]
        return Box((min(xs), min(ys), max(xs), max(ys)), int(label))
    x, y, width, height = values
    return Box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), int(label))
