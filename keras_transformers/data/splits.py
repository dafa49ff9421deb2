"""The names that data sets give their splits, and which split a request means."""

from collections.abc import Collection

from keras_transformers.errors import UserError, listing

TRAIN, VALIDATION, TEST = "train", "validation", "test"
UNSPLIT = ""
"""The name of the only split of a data set that has none."""

ALIASES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "val", "valid", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def find_split(wanted: str, available: Collection[str]) -> str | None:
    """The data set's own name for a split. A data set without splits is all training data."""
    if wanted in available:
        return wanted
    role = ALIASES.get(wanted.lower())
    if role == TRAIN and UNSPLIT in available:
        return UNSPLIT
    return next((name for name in available if role and ALIASES.get(name.lower()) == role), None)


def choose_split(wanted: str | None, available: Collection[str], location: object) -> str:
    """As `find_split`, or an error. None means the split to evaluate on."""
    for candidate in (VALIDATION, TEST, UNSPLIT) if wanted is None else (wanted,):
        if (found := find_split(candidate, available)) is not None:
            return found
    has = "no splits" if UNSPLIT in available else f"only {listing(sorted(available))}"
    missing = "no validation or test split" if wanted is None else f"no split {wanted!r}"
    advice = " Name one with --split." if wanted is None else ""
    raise UserError(f"{location} has {missing}: it has {has}.{advice}")
