"""The sentences that users hand to `predict`."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_transformers.data.inputs import Input, refused
from keras_transformers.data.lines import checked_text, file_lines, stream_lines
from keras_transformers.errors import UserError
from keras_transformers.storage import user_path

SAMPLE_SENTENCES = (
    "A man in a blue shirt is standing on a ladder and cleaning a window.",
    "Two dogs run through the snow.",
    "The children are playing with a ball in the park while their parents watch from a bench.",
    "A woman is reading a book on the train.",
    "People walk down a busy street in the evening.",
    "An old man sells fruit at the market.",
    "Three friends sit at a table outside and drink coffee.",
    "A little girl in a red dress jumps into the water.",
)


def text_inputs(inputs: Any) -> Iterator[Input]:
    """One or many of: a sentence as a string, a file as a `Path`, or an open file."""
    is_one = isinstance(inputs, str | bytes | os.PathLike) or hasattr(inputs, "readline")
    for position, item in enumerate([inputs] if is_one or not np.iterable(inputs) else inputs):
        if isinstance(item, os.PathLike):
            yield from _numbered(file_lines(user_path(item)), os.fspath(item))
        elif hasattr(item, "readline"):
            name = str(getattr(item, "name", f"input {position}"))
            lines = stream_lines(map(_as_bytes, item))
            yield from _numbered(lines, name, is_awaited=item.isatty())
        elif isinstance(item, str | bytes):
            yield _line(_as_bytes(item), f"input {position}")
        else:
            raise UserError(f"input {position} is a {type(item).__name__}, not text or a Path.")


def _as_bytes(text: str | bytes) -> bytes:
    # Half a surrogate pair goes through, to be refused with the input's name.
    return text if isinstance(text, bytes) else text.encode(errors="surrogatepass")


def _line(line: bytes, name: str, is_awaited: bool = False) -> Input:
    return Input(name, functools.partial(checked_text, line, name), is_awaited)


def _numbered(lines: Iterable[bytes], name: str, is_awaited: bool = False) -> Iterator[Input]:
    try:
        for number, line in enumerate(lines, start=1):
            yield _line(line, f"{name}:{number}", is_awaited)
    except UserError as error:
        yield refused(name, error)
    except UnicodeDecodeError as error:
        yield refused(name, UserError(f"Cannot read {name}: {error}"))


def sample_sentences(count: int) -> list[str]:
    return list(itertools.islice(itertools.cycle(SAMPLE_SENTENCES), count))
