"""Paths with a scheme, such as gs://bucket/data, as `Path`s that go through `tf.io.gfile`."""

import errno
import io
import os
import re
import shutil
import types
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import tensorflow as tf

from keras_transformers.errors import UserError, listing

# pathlib drops the second slash. One letter would be a drive.
SCHEME = re.compile(r"([a-z][a-z0-9]+):/+")
ERROR_NUMBERS = {
    tf.errors.NotFoundError: errno.ENOENT,
    tf.errors.PermissionDeniedError: errno.EACCES,
    tf.errors.ResourceExhaustedError: errno.ENOSPC,
}
READ_AHEAD = 2**18


def _attempt(operation: Callable[..., Any], *arguments: Any) -> Any:
    """Fails as a local file would."""
    try:
        return operation(*arguments)
    except tf.errors.OpError as error:
        raise OSError(ERROR_NUMBERS.get(type(error), errno.EIO), error.message) from error


class RemotePath(type(Path())):  # type: ignore[misc]
    """Has those of `Path`'s operations on files that this library uses."""

    @classmethod
    def checked(cls, text: str) -> Self:
        known = sorted(filter(None, tf.io.gfile.get_registered_schemes()))
        if (scheme := text.partition(":")[0]) not in known:
            raise UserError(
                f"{cls(text)}: this TensorFlow has no file system for {scheme}://, only for "
                f"{listing(known)}. Mount it as a folder, or import a plug-in that adds it."
            )
        return cls(text)

    def __str__(self) -> str:
        text = super().__str__()
        if not (scheme := SCHEME.match(text)):
            return text
        host = "/" if scheme[1] == "file" else ""
        return f"{scheme[1]}://{host}{text[scheme.end() :]}"

    def absolute(self) -> Self:
        return self

    def exists(self) -> bool:
        return _attempt(tf.io.gfile.exists, str(self))

    def is_dir(self) -> bool:
        return _attempt(tf.io.gfile.isdir, str(self))

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in _attempt(tf.io.gfile.listdir, str(self)))

    def stat(self) -> Any:
        return types.SimpleNamespace(st_size=_attempt(tf.io.gfile.stat, str(self)).length)

    def open(self, mode: str = "rb", buffering: int = -1) -> IO[bytes]:
        assert mode == "rb", "Files are written with `storage.staged`."
        return io.BufferedReader(_Reader(self), READ_AHEAD)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            _attempt(tf.io.gfile.remove, str(self))

    def replace_with(self, local: Path) -> None:
        """Uploads a file under a hidden name, so that none is ever seen half written."""
        draft = self.with_name(f".partial-{uuid.uuid4().hex}")
        _attempt(tf.io.gfile.makedirs, str(self.parent))
        try:
            _attempt(tf.io.gfile.copy, str(local), str(draft))
            _attempt(tf.io.gfile.rename, str(draft), str(self), True)
        finally:
            draft.unlink(missing_ok=True)

    def download(self, local: Path) -> None:
        """A file, or a folder with all that is in it."""
        if not self.is_dir():
            with self.open() as source, local.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            return
        local.mkdir()
        for child in self.iterdir():
            child.download(local / child.name)


class _Reader(io.RawIOBase):
    def __init__(self, path: RemotePath) -> None:
        self._size, self._file = path.stat().st_size, tf.io.gfile.GFile(str(path), "rb")
        self._at = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _next(self, count: int) -> bytes:
        if self._at >= self._size:
            return b""
        _attempt(self._file.seek, self._at)
        content = _attempt(self._file.read, min(count, self._size - self._at))
        self._at += len(content)
        return content
