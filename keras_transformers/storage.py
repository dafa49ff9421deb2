"""Reading the user's files, and writes that happen wholly or not at all."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_transformers.errors import UserError
from keras_transformers.limits import LARGEST_JSON, LARGEST_TEXT_FILE
from keras_transformers.remote import SCHEME, RemotePath
from keras_transformers.versions import FORMAT_VERSIONS, check_version

DRAFT_PREFIX = ".partial-"


def user_path(path: str | os.PathLike[str]) -> Path:
    text = os.fspath(path)
    # `expanduser` of a `Path` fails on a name such as `~draft.jpg`.
    return RemotePath.checked(text) if SCHEME.match(text) else Path(os.path.expanduser(text))  # noqa: PTH111


def versioned_json(kind: str, content: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSIONS[kind], **content}, indent=1)


def parse_json(
    content: bytes, source: object, kind: str | None = None, hook: Callable | None = None
) -> dict[str, Any]:
    """A JSON object. With `kind`, it must carry a readable version of that format."""
    try:
        parsed = json.loads(content, object_hook=hook)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source} is not valid JSON: {error}") from error
    if not isinstance(parsed, dict):
        raise UserError(f"{source} must hold a JSON object, not a {type(parsed).__name__}.")
    if kind is not None:
        check_version(kind, parsed.get("format_version"), source)
    return parsed


def read_json(path: Path, kind: str | None = None, hook: Callable | None = None) -> dict[str, Any]:
    return parse_json(read_bytes(path, LARGEST_JSON), path, kind, hook)


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error


def exists(path: Path) -> bool:
    """An error where `Path.exists` says no only because the user may not look."""
    with reading(path):
        # Outside the `try`, since a remote file system's failure says nothing of the file.
        if path.exists():
            return True
        try:
            return bool(path.stat())
        except PermissionError:
            raise
        except OSError, ValueError:
            return False


def check_size(source: object, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{source} has {size:,} bytes, and the limit is {limit:,}.")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    with reading(path):
        if limit is not None:
            check_size(path, path.stat().st_size, limit)
        return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_bytes(path, LARGEST_TEXT_FILE).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error}") from error


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """For libraries that open only this machine's files."""
    if not isinstance(path, RemotePath):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with reading(path):
            path.download(Path(folder, path.name))
        yield Path(folder, path.name)


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UserError(f"Cannot write {path}: {cause}.") from error


@contextlib.contextmanager
def drafts_in(parent: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, where a model server does not look."""
    parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=parent) as folder,
        filelock.FileLock(Path(folder, ".lock")),
    ):
        # Only now can a free lock mean that the writer is dead.
        Path(folder, ".started").touch()
        yield Path(folder)


def remove_dead_drafts(parent: Path) -> None:
    """Those that a killed process left. No other process may be writing to a remote `parent`."""
    drafts = (
        [x for x in parent.iterdir() if x.name.startswith(DRAFT_PREFIX)] if parent.is_dir() else []
    )
    for folder in drafts:
        if isinstance(folder, RemotePath):
            with contextlib.suppress(OSError):
                folder.unlink()
        elif (folder / ".started").exists():
            with contextlib.suppress(OSError), filelock.FileLock(folder / ".lock", timeout=0):
                shutil.rmtree(folder)


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a local path to write a file at, and moves it to `destination` on success."""
    with writing(destination):
        if isinstance(destination, RemotePath):
            with tempfile.TemporaryDirectory() as local:
                yield Path(local, destination.name)
                destination.replace_with(Path(local, destination.name))
            return
        with drafts_in(destination.parent) as folder:
            yield (draft := folder / destination.name)
            # Or a power cut could leave the new name on a file that never reached the disk.
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(destination)


def write_text(destination: Path, text: str) -> None:
    write_bytes(destination, text.encode())


def write_bytes(destination: Path, content: bytes) -> None:
    with staged(destination) as draft:
        draft.write_bytes(content)
