"""What `predict` works through, whatever the task."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from keras_transformers.errors import UserError


@dataclasses.dataclass(frozen=True)
class Input:
    """One input's name, and a function that reads it, so that a large folder is not held whole.

    One that `is_awaited` was typed by someone who waits for its result.
    """

    name: str
    read: Callable[[], bytes]
    is_awaited: bool = False


def refused(name: str, error: UserError) -> Input:
    """One whose error comes in its turn, so that the others are still done."""

    def read() -> bytes:
        raise error

    return Input(name, read)


def windows(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    window: list[Input] = []
    for item in inputs:
        window.append(item)
        if item.is_awaited or len(window) == size:
            yield window
            window = []
    if window:
        yield window
