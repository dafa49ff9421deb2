"""What `predict` works through, whatever the task."""

import dataclasses
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Input:
    """One input's name, and a function that reads it, so that a large folder is not held whole."""

    name: str
    read: Callable[[], bytes]
