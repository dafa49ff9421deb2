"""The directions that a model translates in, and which of them a request means."""

from collections.abc import Sequence

from keras_transformers.errors import UserError
from keras_transformers.schema import Settings


class Direction(Settings):
    """A language of None is one that the model does not name. `prefix` starts each source."""

    source: str | None = None
    target: str | None = None
    prefix: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.source or 'any'} to {self.target or 'any'}"


def matching(
    directions: Sequence[Direction], source: str | None, target: str | None
) -> list[Direction]:
    """Those that fit the languages given, which fill in the ones that they do not name."""

    def fits(own: str | None, wanted: str | None) -> bool:
        return own is None or wanted is None or own.lower() == wanted.lower()

    return [
        Direction(source=each.source or source, target=each.target or target, prefix=each.prefix)
        for each in directions
        if fits(each.source, source) and fits(each.target, target)
    ]


def refusal(directions: Sequence[Direction], problem: str) -> UserError:
    return UserError(f"This model translates {', '.join(map(str, directions))}{problem}")
