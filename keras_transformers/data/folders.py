"""Listing folders as users keep them: with stray files, and names that are spelt loosely."""

import functools
import os
import unicodedata
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_transformers.data.decoding import IMAGE_SUFFIXES
from keras_transformers.errors import listing
from keras_transformers.quiet import log
from keras_transformers.remote import RemotePath
from keras_transformers.storage import reading

SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_FILES


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_under(folder: Path, file: Path) -> bool:
    """`Path.is_relative_to` would take seconds for a large data set."""
    return file.parts[: len(folder.parts)] == folder.parts


def composed(name: str) -> str:
    """macOS stores the accents in file names decomposed, and annotations have them either way."""
    return unicodedata.normalize("NFC", name)


def _entries(folder: Path) -> list[tuple[str, bool]]:
    """The visible names in order, and whether each is a folder's."""
    with reading(folder):
        if isinstance(folder, RemotePath):
            # Each question costs a request, so what is named like an image is taken for one.
            found = [(x.name, not is_image(x) and x.is_dir()) for x in folder.iterdir()]
        else:
            with os.scandir(folder) as entries:
                found = [(entry.name, entry.is_dir()) for entry in entries]
    return sorted(entry for entry in found if is_visible(entry[0]))


def children(folder: Path) -> list[Path]:
    return [folder / name for name, _ in _entries(folder)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name, is_folder in _entries(folder) if is_folder]


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """In name order, with those of subfolders. Without `suffixes`, all of them."""

    def walk(parent: Path) -> Iterator[Path]:
        for name, is_folder in _entries(parent):
            if is_folder:
                yield from walk(parent / name)
            elif name.lower().endswith(suffixes or ""):
                yield parent / name

    return list(walk(folder))


def images_under(folder: Path) -> list[Path]:
    files = files_under(folder)
    others = [path for path in files if not is_image(path)]
    report_skipped(others, folder, "not JPEG, PNG, WebP, BMP or GIF files")
    return [*filter(is_image, files)]


def images_by_stem(folder: Path) -> dict[str, list[Path]]:
    """Those directly in `folder`, if there is one."""
    found: dict[str, list[Path]] = {}
    for path in filter(is_image, children(folder) if folder.is_dir() else []):
        found.setdefault(composed(path.stem), []).append(path)
    return found


class Finder:
    """Finds the files that an annotation names, whatever their case, accents or %20s."""

    def __init__(self) -> None:
        self._names = functools.cache(self._names_in)

    def find(self, folder: Path, parts: Sequence[str]) -> Path | None:
        for part in parts:
            names = self._names(folder)
            name = names.get(part) or names.get(_loose(part))
            if not (name := name or names.get(_loose(urllib.parse.unquote(part)))):
                return None
            folder /= name
        return folder

    @staticmethod
    def _names_in(folder: Path) -> dict[str, str | None]:
        """By exact and by loose spelling. One that fits two files leads to neither."""
        with reading(folder):
            exact = ["..", *(path.name for path in folder.iterdir())] if folder.is_dir() else []
        names: dict[str, str | None] = {}
        for name in exact:
            names[_loose(name)] = None if _loose(name) in names else name
        return names | {name: name for name in exact}


def _loose(name: str) -> str:
    # The slash keeps it apart from every exact name.
    return f"/{composed(name).casefold()}"


def report_skipped(skipped: list[Path], folder: Path, reason: str) -> None:
    if skipped:
        names = listing([os.path.relpath(path, folder) for path in skipped[:3]])
        log.warning(
            "Skipped %d file(s) under %s, %s, such as %s", len(skipped), folder, reason, names
        )
