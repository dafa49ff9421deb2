"""Text files, plain or gzipped, as lines. Only a newline ends a line."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from keras_transformers.errors import UserError
from keras_transformers.limits import LONGEST_LINE

type Faults = dict[int, str]
"""What is wrong with a corpus's pairs, by row."""


def file_lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            content = (
                io.BufferedReader(gzip.GzipFile(fileobj=file))
                if path.suffix.lower() == ".gz"
                else file
            )
            yield from stream_lines(_bounded_lines(content))
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {getattr(error, 'strerror', '') or error}."
        ) from error


def _bounded_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is too long, just enough is kept for `checked_text` to refuse it."""
    while line := (rest := file.readline(2 * LONGEST_LINE)):
        yield line
        while len(rest) == 2 * LONGEST_LINE and not rest.endswith(b"\n"):
            rest = file.readline(2 * LONGEST_LINE)


def stream_lines(stream: Iterable[bytes]) -> Iterator[bytes]:
    for line in stream:
        # On any line, since files are often joined with `cat`.
        yield line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")


def checked_text(line: bytes, name: str) -> bytes:
    """The line, if it is UTF-8 and within the limit."""
    if len(line) > LONGEST_LINE:
        raise UserError(f"{name} has over {LONGEST_LINE:,} bytes. Put each sentence on a line.")
    try:
        line.decode()
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text: {error}. Save the file as UTF-8.") from error
    if b"\0" in line:
        raise UserError(f"{name} holds zero bytes, as UTF-16 does. Save the file as UTF-8.")
    return line


def checked_line_count(path: Path, faults: Faults, first_line: int = 1) -> int:
    count, line, name = 0, b"", str(path)
    for count, line in enumerate(file_lines(path), start=1):
        try:
            checked_text(line, f"{name}:{count}")
        except UserError as error:
            faults[max(count - first_line, 0)] = str(error)
    if count == 1 and line.count(b"\r") > 1:
        raise UserError(
            f"{path} ends its lines with carriage returns alone. Save it with newlines."
        )
    return max(count - first_line + 1, 0)
