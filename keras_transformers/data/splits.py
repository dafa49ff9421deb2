"""The names that data sets give their splits, and which split a request means."""

import re
from collections.abc import Collection

from keras_transformers.errors import UserError, listing

TRAIN, VALIDATION, TEST = "train", "validation", "test"
UNSPLIT = ""
"""The name of the only split of a data set that has none."""

ALIASES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "val", "valid", "dev", "eval"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def split_word(name: str) -> str | None:
    """The word that makes `name` a split's, as in `training_set` or `flowers-val-00001`."""
    return next((w for w in reversed(re.findall("[a-z]+", name.lower())) if w in ALIASES), None)


def find_split(wanted: str, available: Collection[str]) -> str | None:
    """The data set's own name for a split. Data that is in no named split is for training."""
    if wanted in available:
        return wanted
    role = ALIASES.get(wanted.lower())
    named = [name for name in available if role and ALIASES.get(split_word(name) or "") == role]
    if named:
        # `train` rather than `train_extra`.
        return min(named, key=len)
    return UNSPLIT if role == TRAIN and UNSPLIT in available else None


def choose_split(wanted: str | None, available: Collection[str], location: object) -> str:
    """As `find_split`, or an error. None means the split to evaluate on."""
    if wanted is None and list(available) == [UNSPLIT]:
        return UNSPLIT
    for candidate in (VALIDATION, TEST) if wanted is None else (wanted,):
        if (found := find_split(candidate, available)) is not None:
            return found
    has = "no splits" if list(available) == [UNSPLIT] else f"only {listing(sorted(available))}"
    missing = "no validation or test split" if wanted is None else f"no split {wanted!r}"
    advice = (
        " To use one of those, give its own folder or name the split." if wanted is None else ""
    )
    raise UserError(f"{location} has {missing}: it has {has}.{advice}")
