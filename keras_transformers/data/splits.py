"""The names that data sets give their splits, and which split a request means."""

import collections
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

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


def role_of(name: str) -> str | None:
    """`TRAIN`, `VALIDATION` or `TEST`, if `name` is a split's."""
    return ALIASES.get(split_word(name) or "")


def by_split_folder(root: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """Groups files by the first folder on their way from `root` that is named for a split.

    Folders for one purpose, such as train2007 and train2012, are joined.
    """
    ways = [path.parts[len(root.parts) : -1] for path in files]
    # A folder that holds everything, such as door_training, counts only if no other does.
    shared = len(Path(os.path.commonpath([Path(*way) for way in ways])).parts)
    if not any(split_word(part) for way in ways for part in way[shared:]):
        shared = 0
    names = [next(filter(split_word, way[shared:]), UNSPLIT) for way in ways]
    roles = {name: role_of(name) or UNSPLIT for name in set(names)}
    if set(roles.values()) == {TRAIN, UNSPLIT}:
        return {UNSPLIT: list(files)}
    joined = {role for role, count in collections.Counter(roles.values()).items() if count > 1}
    splits: dict[str, list[Path]] = {}
    for path, name in zip(files, names, strict=True):
        splits.setdefault(roles[name] if roles[name] in joined else name, []).append(path)
    return splits


def with_trainval_resolved(splits: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """Pascal VOC's `trainval` holds nothing more than `train` and `val`, but may stand in."""
    others = {name: paths for name, paths in splits.items() if name != "trainval"}
    if "trainval" in splits and not find_split(TRAIN, others):
        held_out = set(others.get(find_split(VALIDATION, others) or "", ()))
        others[TRAIN] = [path for path in splits["trainval"] if path not in held_out]
    return others


def find_split(wanted: str, available: Collection[str]) -> str | None:
    """The data set's own name for a split. Data that is in no named split is for training."""
    if wanted in available:
        return wanted
    role = ALIASES.get(wanted.lower())
    named = [name for name in available if role and role_of(name) == role]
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
