"""The error for mistakes that the user can put right."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """Bad input. The message names the file and the cause; the command line exits with 2."""


class FolderTakenError(UserError):
    """A run folder belongs to another run."""


def all_or_raise[Result](results: Iterable[Result | UserError]) -> list[Result]:
    """The results, unless one is an error: the first is raised, and the rest are not asked for."""
    collected = []
    for result in results:
        if isinstance(result, UserError):
            raise result
        collected.append(result)
    return collected


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else all of them."""
    choices = sorted(choices)
    closest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {closest[0]!r}?" if closest else f"The choices are {listing(choices)}."


def listing(names: Sequence[object], limit: int = 20) -> str:
    """The first `limit` names, and a count of the rest."""
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
