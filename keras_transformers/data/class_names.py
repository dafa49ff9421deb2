"""Matches a data set's classes to a model's: by name, an index file or a map, never by position."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from keras_transformers.data.folders import composed, is_visible
from keras_transformers.errors import UserError, listing
from keras_transformers.storage import read_json, user_path

type LabelMap = str | Path | Mapping[str, str | int]
"""Data class name -> the model's label or class id; or a JSON file that holds such an object."""

# What transformers calls classes that were given no names.
PLACEHOLDER = re.compile(r"LABEL_\d+")


def match_classes(
    class_names: Sequence[str],
    location: Path,
    labels: Sequence[str],
    class_ids: Sequence[int],
    label_map: LabelMap | None = None,
) -> list[int]:
    """The index in `labels` of each of `class_names`, which were read at `location`."""
    finder = _LabelFinder(labels)
    mapped = _mapped(label_map, finder, class_ids)
    index_file = functools.cache(lambda: _read_index_file(location))

    def match(name: str) -> int | None:
        if (found := mapped.get(_plain(name))) is not None:
            return found
        if (found := finder.find(name)) is not None or name not in index_file():
            return found
        index, words = index_file()[name]
        # The file's numbers hold only for a model with the classes it describes.
        if index < len(labels) and (
            _plain(words) in _synonyms(labels[index]) or PLACEHOLDER.fullmatch(labels[index])
        ):
            return index
        return finder.find(words)

    matches = [match(name) for name in class_names]
    if unmatched := [name for name, m in zip(class_names, matches, strict=True) if m is None]:
        raise UserError(
            f"{len(unmatched)} class(es) of {location} match no single label of the model: "
            f"{listing(unmatched, 50)}.\nThe model's labels are {listing(labels, 10)}. Rename the "
            "classes; or, to evaluate or export, pass --label-map FILE, a JSON object such as "
            '{"folder name": "label"}.'
        )
    return [m for m in matches if m is not None]


def find_labels(class_names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    """The index in `labels` of each of `class_names` that is there."""
    return [*map(_LabelFinder(labels).find, class_names)]


class _LabelFinder:
    def __init__(self, labels: Sequence[str]) -> None:
        # From the strictest reading to the loosest: as written, plainly spelt, as one synonym.
        self._exact: dict[str, list[int]] = {}
        self._plain: dict[str, list[int]] = {}
        self._synonym: dict[str, list[int]] = {}
        for index, label in enumerate(labels):
            self._exact.setdefault(label, []).append(index)
            self._plain.setdefault(_plain(label), []).append(index)
            for synonym in _synonyms(label):
                self._synonym.setdefault(synonym, []).append(index)

    def find(self, name: str) -> int | None:
        """The one label that `name` means. ImageNet has two called "crane"; that gives None."""
        plain = _plain(name)
        found = self._exact.get(name) or self._plain.get(plain) or self._synonym.get(plain, [])
        return found[0] if len(found) == 1 else None


def _plain(name: str) -> str:
    return composed(name).casefold().replace("_", " ").strip()


def _synonyms(label: str) -> set[str]:
    return {_plain(part) for part in (label, *label.split(","))}


def _mapped(
    label_map: LabelMap | None, finder: _LabelFinder, class_ids: Sequence[int]
) -> dict[str, int]:
    source = label_map if isinstance(label_map, str | Path) else "The label map"
    entries = (
        read_json(user_path(label_map)) if isinstance(label_map, str | Path) else label_map or {}
    )
    index_of_id = {class_id: index for index, class_id in enumerate(class_ids)}
    mapped = {}
    for name, target in entries.items():
        index = index_of_id.get(target) if isinstance(target, int) else finder.find(str(target))
        if index is None:
            raise UserError(
                f"{source} maps {name!r} to {target!r}, which is no single label or class id "
                "of the model."
            )
        mapped[_plain(str(name))] = index
    return mapped


def index_file_for(location: Path) -> Path | None:
    files: list[Path] = []
    for folder in (location, *location.absolute().parents[:2]):
        # The folders above the data may not be the user's to list.
        with contextlib.suppress(OSError):
            files += sorted(p for p in folder.iterdir() if p.name.endswith("class_index.json"))
    return next((path for path in files if is_visible(path.name)), None)


def _read_index_file(location: Path) -> dict[str, tuple[int, str]]:
    """Folder name -> (index, name), from `*class_index.json`: `{"0": ["n01440764", "tench"]}`."""
    if (path := index_file_for(location)) is None:
        return {}
    entries = read_json(path)
    try:
        return {key: (int(index), words) for index, (key, words) in entries.items()}
    except (TypeError, ValueError) as error:
        raise UserError(f'{path} must read {{"0": ["folder name", "label"], ...}}.') from error
