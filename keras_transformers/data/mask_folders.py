"""Finds the images and masks in a folder, pairs them by name and sorts them into splits."""

import dataclasses
import difflib
import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from keras_transformers.data.decoding import IMAGE_SUFFIXES
from keras_transformers.data.folders import composed, files_under, report_skipped
from keras_transformers.data.known_masks import LAYOUTS, Layout
from keras_transformers.data.mask_classes import CLASS_FILES, MaskClasses, read_class_file
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.data.splits import (
    ALIASES,
    TRAIN,
    by_split_folder,
    find_split,
    role_of,
    with_trainval_resolved,
)
from keras_transformers.errors import UserError, listing
from keras_transformers.quiet import log
from keras_transformers.storage import read_text

PICTURES = (*IMAGE_SUFFIXES, ".tif", ".tiff")
MASK_FOLDER = re.compile(
    r"annot|mask|(?<!un)label|trimap|ground.?truth|(\b|_)(anns?|gt|seg|segmentation|target)s?(\b|_)"
)
IMAGE_FOLDER = re.compile("image|img|photo|frame|rgb")
MASK_ENDING = re.compile(r"[_.-](mask|label|seg|segmentation|gt)s?$", re.IGNORECASE)
IMAGE_ENDING = re.compile(r"[_.-](image|img|sat|rgb)$", re.IGNORECASE)

type Named = dict[str, list[Path]]


@dataclasses.dataclass(frozen=True)
class MaskFolder:
    """`masks` has each image's mask, and `splits` each split's images."""

    masks: dict[Path, Path]
    splits: dict[str, list[Path]]
    classes: MaskClasses | None


def find(data: Path, problems: Problems) -> MaskFolder:
    if not data.is_dir():
        raise UserError(f"{data} is not a folder.")
    files = files_under(data, *PICTURES, ".mat", ".txt", ".csv")
    class_file = next((f for name in CLASS_FILES for f in files if f.name.lower() == name), None)
    layout = next((each for each in LAYOUTS if _named(files, each.masks)), None)
    if layout is None:
        images, masks = _by_folder_names([f for f in files if f.suffix.lower() in PICTURES])
    else:
        images, masks = _named(files, layout.images), _named(files, layout.masks)
    if not masks:
        raise UserError(
            f"{data} has no masks. Put each under its image's name in a folder such as masks/, or "
            "beside it as NAME_mask.png. VOC, ADE20K, Cityscapes and Pascal Context work as is."
        )
    if not (pairs := _paired(images, masks, problems)):
        raise UserError(f"No mask under {data} can be paired with an image.{problems.listing()}")
    bare = [path for found in images.values() for path in found if path not in pairs]
    report_skipped(bare, data, "without a mask")

    classes = layout.classes if layout else None
    if class_file and (layout is None or layout.yields_to_a_class_file):
        classes = read_class_file(class_file)
    splits = _listed_splits(files, layout, pairs, data, problems)
    return MaskFolder(pairs, splits or by_split_folder(data, sorted(pairs)), classes)


def _grouped(entries: Iterable[tuple[str, Path]]) -> Named:
    named: Named = {}
    for name, path in entries:
        named.setdefault(composed(name), []).append(path)
    return named


def _named(files: Sequence[Path], ending: str) -> Named:
    pattern = re.compile(f"{ending}$", re.IGNORECASE)
    matches = ((pattern.search(f"/{path.as_posix()}"), path) for path in files)
    return _grouped((match[1], path) for match, path in matches if match)


def _by_folder_names(pictures: list[Path]) -> tuple[Named, Named]:
    """(images, masks), for a data set of the user's own."""
    # A folder that holds everything, such as road_segmentation, says nothing.
    shared = len(Path(os.path.commonpath([p.parent for p in pictures] or [Path()])).parts)

    @functools.cache
    def holds_masks(folder: Path) -> bool:
        names = (name.lower() for name in reversed(folder.parts[shared:]))
        telling = next((x for x in names if MASK_FOLDER.search(x) or IMAGE_FOLDER.search(x)), "")
        return bool(MASK_FOLDER.search(telling))

    def name_of(path: Path) -> str:
        return IMAGE_ENDING.sub("", composed(path.stem))

    names = {name_of(path) for path in pictures if not holds_masks(path.parent)}
    images, masks = [], []
    for path in pictures:
        name, shortened = name_of(path), MASK_ENDING.sub("", composed(path.stem))
        if holds_masks(path.parent):
            # CamVid's own masks end in _L, which beside an image could mean the left camera.
            masks.append((name if name in names else shortened.removesuffix("_L"), path))
        elif shortened != composed(path.stem) and shortened in names:
            masks.append((shortened, path))
        else:
            images.append((name, path))
    return _grouped(images), _grouped(masks)


def _paired(images: Named, masks: Named, problems: Problems) -> dict[Path, Path]:
    pairs: dict[Path, Path] = {}
    doubled = set()
    for name, found in masks.items():
        for mask in found:
            if name not in images:
                problems.note(Kind.MISSING, f"There is no image for {mask}.")
                continue
            with problems.noting(Kind.DAMAGED):
                if (image := _nearest(mask, images[name])) in pairs:
                    doubled.add(image)
                    raise UserError(f"{image} has two masks: {pairs[image]} and {mask}. Keep one.")
                pairs[image] = mask
    return {image: mask for image, mask in pairs.items() if image not in doubled}


def _nearest(path: Path, images: list[Path]) -> Path:
    """Names such as 001.jpg recur, in folders that are named like those of their masks."""
    if len(images) == 1:
        return images[0]
    other, best = _by_likeness(path.parent, tuple(image.parent for image in images))
    if best[0] == other[0]:
        raise UserError(
            f"Cannot tell whether {path} goes with {images[best[1]]} or with {images[other[1]]}."
        )
    return images[best[1]]


@functools.lru_cache(maxsize=4096)
def _by_likeness(folder: Path, others: tuple[Path, ...]) -> list[tuple[tuple[int, int], int]]:
    """The two likest and their places. Letters, which are slow to compare, only break ties."""
    shared = [len({*folder.parts}.intersection(other.parts)) for other in others]
    most = max(shared)
    return sorted(
        ((count, _likeness(folder, other) if count == most else 0), at)
        for at, (count, other) in enumerate(zip(shared, others, strict=True))
    )[-2:]


def _likeness(first: Path, second: Path) -> int:
    matcher = difflib.SequenceMatcher(None, str(first), str(second), autojunk=False)
    shared_letters = sum(block.size for block in matcher.get_matching_blocks())
    return 3 * shared_letters - len(str(second))


def _listed_splits(
    files: Sequence[Path],
    layout: Layout | None,
    pairs: dict[Path, Path],
    data: Path,
    problems: Problems,
) -> dict[str, list[Path]]:
    """From files such as train.txt, with an image's name or path at the start of each line."""
    lists = [f for f in files if f.suffix == ".txt" and f.stem.lower() in (*ALIASES, "trainval")]
    if layout is not None:
        by_folder = ([path for path in lists if path.parent.match(at)] for at in layout.lists)
        lists = next(filter(None, by_folder), [])
    by_stem = _grouped((image.stem, image) for image in pairs)
    splits: dict[str, list[Path]] = {}
    for path in lists:
        lines = [line.strip() for line in composed(read_text(path)).splitlines() if line.strip()]
        found = {line: _listed_image(line, by_stem, role_of(path.stem)) for line in lines}
        missing = [line for line, image in found.items() if image is None]
        # A test set may come without its masks.
        if len(missing) < len(found) or not path.stem.lower().startswith("test"):
            for line in missing:
                problems.note(Kind.MISSING, f"{path} lists {line!r}, which has no mask.")
        if len(missing) < len(found):
            splits.setdefault(path.stem.lower(), []).extend(filter(None, found.values()))
    splits = with_trainval_resolved(splits)
    training = set(splits.get(find_split(TRAIN, splits) or "", ()))
    for name, own in splits.items():
        if role_of(name) != TRAIN and (both := sorted(map(str, training.intersection(own)))):
            raise UserError(f"{data} lists {listing(both, 5)} both for training and in {name}.txt.")
    if splits and (count := len(pairs.keys() - {x for own in splits.values() for x in own})):
        log.warning("%s: %d image(s) with masks are in no split's list.", data, count)
    return splits


def _listed_image(line: str, by_stem: Named, role: str | None) -> Path | None:
    # The mask's path may follow the image's, and a name may hold spaces.
    ends = [match.start() for match in re.finditer(r"[\s,]", line)]
    for end in (*ends, len(line)):
        listed = Path(PureWindowsPath(line[:end]).as_posix())
        if found := by_stem.get(listed.name) or by_stem.get(listed.stem):
            own = [image for image in found if role in map(role_of, image.parts[-3:-1])]
            if len(own or found) > 1 and not listed.parent.name:
                raise UserError(
                    f"A split's list has {line!r}, which may be {found[0]} or {found[1]}."
                )
            return _nearest(listed, own or found)
    return None
