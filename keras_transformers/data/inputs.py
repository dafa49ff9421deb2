"""What `predict` works through, whatever the task."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator


@dataclasses.dataclass(frozen=True)
class Input:
    """One input's name, and a function that reads it, so that a large folder is not held whole.

    One that `is_awaited` was typed by someone who waits for its result.
    """

    name: str
    read: Callable[[], bytes]
    is_awaited: bool = False


def windows(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    window: list[Input] = []
    for item in inputs:
        window.append(item)
        if item.is_awaited or len(window) == size:
            yield window
            window = []
    if window:
        yield window
