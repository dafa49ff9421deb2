"""Text files, plain or gzipped, as lines. Only a newline ends a line."""

import codecs
import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_transformers.errors import UserError


def file_lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from stream_lines(file)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {getattr(error, 'strerror', '') or error}."
        ) from error


def stream_lines(stream: Iterable[bytes]) -> Iterator[bytes]:
    for line in stream:
        # On any line, since files are often joined with `cat`.
        yield line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")


def checked_text(line: bytes, name: str) -> bytes:
    """The line, if it is UTF-8."""
    try:
        line.decode()
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text: {error}. Save the file as UTF-8.") from error
    if b"\0" in line:
        raise UserError(f"{name} holds zero bytes, as UTF-16 does. Save the file as UTF-8.")
    return line


def checked_line_count(path: Path) -> int:
    count = 0
    for count, line in enumerate(file_lines(path), start=1):
        checked_text(line, f"{path}:{count}")
    return count
