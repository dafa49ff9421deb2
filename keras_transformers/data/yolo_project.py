"""What lies around YOLO's label files: the class names, and the lists of each split's images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from keras_transformers.data.folders import Finder, children, files_under, is_under
from keras_transformers.data.problems import Kind, Problems
from keras_transformers.data.splits import ALIASES, TEST, TRAIN, VALIDATION, role_of
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.storage import read_text
from keras_transformers.strict_yaml import parse_yaml

YAML_SUFFIXES = (".yaml", ".yml")


@dataclasses.dataclass(frozen=True)
class Project:
    """The images are under `root`. `config` is the YAML file that has `names`, if there is one.

    The paths in its `settings` start at `base`, which is None if they are not for `root`.
    """

    root: Path
    config: Path | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    base: Path | None = None

    @classmethod
    def at(cls, data: Path) -> Self:
        """`data` is a folder, or the YAML file."""
        for path in [data] if data.is_file() else _nearest(data, *YAML_SUFFIXES):
            settings = parse_yaml(read_text(path), path, as_text=True)
            if isinstance(settings, dict) and "names" in settings:
                base = _located(str(settings.get("path", "")), path.parent, Finder()) or path.parent
                if data.is_dir():
                    return cls(data, path, settings, base if path.is_relative_to(data) else None)
                stated = path.parent / str(settings.get("path", ""))
                base = stated if stated.is_dir() else base
                return cls(base, path, settings, base)
        return cls(data if data.is_dir() else data.parent)

    def class_names(self) -> dict[int, str] | None:
        if self.config:
            return _numbered(self.settings["names"], self.config)
        for path in _nearest(self.root, ".names", ".labels", ".txt"):
            if path.suffix.lower() != ".txt" or path.name.lower() == "classes.txt":
                lines = read_text(path).strip().splitlines()
                return _numbered([line.strip() for line in lines], path)
        return None

    def listed_splits(
        self, images: Sequence[Path], texts: Sequence[Path], problems: Problems
    ) -> dict[str, list[Path]]:
        """By the YAML file, or by lists such as train.txt; nothing if neither leads to images."""
        splits = {
            role: [image for entry in entries for image in _images_of(entry, images, problems)]
            for role, entries in (self._stated() or _list_files(texts)).items()
        }
        if splits.get(VALIDATION) and set(splits[VALIDATION]) == set(splits.get(TRAIN, ())):
            log.warning("%s validates on its training images, which is ignored.", self.root)
            del splits[VALIDATION]
        return {role: list(dict.fromkeys(own)) for role, own in splits.items() if own}

    def _stated(self) -> dict[str, list[Path]]:
        if self.base is None:
            return {}
        stated = {key: x for key, x in self.settings.items() if key in ALIASES and x}
        found = {
            ALIASES[key]: [
                _split_at(str(x), self.base) for x in ([value] if isinstance(value, str) else value)
            ]
            for key, value in stated.items()
        }
        # Exports name a test split that they do not have. Other paths are those of another layout.
        if not all(all(paths) for role, paths in found.items() if role != TEST):
            return {}
        return {role: [*filter(None, paths)] for role, paths in found.items()}


def _nearest(folder: Path, *suffixes: str) -> list[Path]:
    """The files under a folder from the top down; and if it is one split's, those beside it."""
    paths = sorted(files_under(folder, *suffixes), key=lambda path: len(path.parts))
    if folder.name.lower() in ALIASES:
        beside = children(folder.absolute().parent)
        paths += [path for path in beside if path.suffix in suffixes]
    return paths


def _list_files(texts: Sequence[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in texts:
        if role := ALIASES.get(path.stem.lower().removeprefix("autosplit_")):
            found.setdefault(role, []).append(path)
    return found


def _located(written: str, folder: Path, finder: Finder) -> Path | None:
    """Paths are often those of another machine, so the longest end of one that is here counts."""
    parts = [part for part in PureWindowsPath(written).parts if part.strip("./\\:")]
    return next(filter(None, (finder.find(folder, parts[at:]) for at in range(len(parts)))), None)


def _split_at(written: str, folder: Path) -> Path | None:
    """As `_located`, but a missing test/images is not taken to be images/."""
    path = _located(written, folder, Finder())
    role = role_of(" ".join(PureWindowsPath(written).parts[-2:]))
    return path if path and role in (None, role_of(str(path.relative_to(folder)))) else None


def _images_of(entry: Path, images: Sequence[Path], problems: Problems) -> list[Path]:
    """`entry` is a folder, or a file that lists images."""
    if entry.is_dir():
        return [image for image in images if is_under(entry, image)]
    found, finder = [], Finder()
    for line in filter(None, map(str.strip, read_text(entry).splitlines())):
        places = (_located(line, entry.parent / place, finder) for place in ("", "images"))
        if path := next(filter(None, places), None):
            found.append(path)
        else:
            problems.note(Kind.MISSING, f"{entry} lists {line!r}, which is not there.")
    return found


def _numbered(names: object, path: Path) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(id): name for id, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        id.isdecimal() and isinstance(name, str) for id, name in names.items()
    ):
        raise UserError(f"{path}: `names` must list the classes, or map their numbers to them.")
    if len(set(names.values())) < len(names):
        raise UserError(f"{path} gives one name to several classes.")
    return dict(sorted((int(id), name) for id, name in names.items()))
