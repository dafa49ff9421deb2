"""Where a run goes by default. The command line imports this, so it does without TensorFlow."""

import itertools
from pathlib import Path

# Only a run that was cut short has this file.
STATE_FILE = "resume.npz"


def default_folders(recipe: str) -> list[Path]:
    """The recipe's latest run, if it was cut short, which may be this one; then a new folder."""
    cut_short: list[Path] = []
    numbered = (Path("runs", f"{Path(recipe).stem}-{number}") for number in itertools.count(1))
    while (folder := next(numbered)).exists():
        cut_short = [folder] if (folder / STATE_FILE).exists() else []
    return [*cut_short, folder]
