"""Versions of the formats that users store, and writes that happen wholly or not at all."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformers.errors import UserError

FORMAT_VERSIONS = {"layer": 1, "recipe": 1, "run folder": 1, "export": 1}


def check_version(kind: str, version: Any, source: object) -> None:
    """Refuses what a later release wrote, which this one could misread."""
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{source} has no valid {kind} format version; found {version!r}.")
    if version > FORMAT_VERSIONS[kind]:
        raise UserError(
            f"{source} has {kind} format {version}, and this release reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade keras-transformers."
        )


def user_path(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser()


def versioned_json(kind: str, content: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSIONS[kind], **content}, indent=1)


def parse_json(content: bytes, source: object, kind: str | None = None) -> dict[str, Any]:
    """A JSON object. With `kind`, it must carry a readable version of that format."""
    try:
        parsed = json.loads(content)
    except ValueError as error:
        raise UserError(f"{source} is not valid JSON: {error}") from error
    if not isinstance(parsed, dict):
        raise UserError(f"{source} must hold a JSON object, not a {type(parsed).__name__}.")
    if kind is not None:
        check_version(kind, parsed.get("format_version"), source)
    return parsed


def read_json(path: Path, kind: str | None = None) -> dict[str, Any]:
    return parse_json(read_bytes(path), path, kind)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error}") from error


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at, and moves it to `destination` on success.

    Until then it lies in a hidden sibling folder, where a model server does not look.
    """
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.parent) as folder:
            draft = Path(folder) / destination.name
            yield draft
            draft.replace(destination)
    except OSError as error:
        raise UserError(f"Cannot write {destination}: {error.strerror or error}.") from error


def write_text(destination: Path, text: str) -> None:
    write_bytes(destination, text.encode())


def write_bytes(destination: Path, content: bytes) -> None:
    with staged(destination) as draft:
        draft.write_bytes(content)
