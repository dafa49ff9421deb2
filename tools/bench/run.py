"""`make bench`: each model through each of our interfaces and through the peers, in one run.

Each contestant has a process of its own. They take turns, so that a slow spell of the machine
falls on all of them. Ours are in bold, and a ratio above 1 means faster than the first row.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import classification
import detection
import segmentation
import translation

TASKS = {
    "classification": classification.run,
    "translation": translation.run,
    "detection": detection.run,
    "segmentation": segmentation.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=[*TASKS, "layers"])
    options = parser.parse_args()
    pythons = {"ours": sys.executable, "peers": options.peers_python}
    for name, run in TASKS.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                run(Path(folder), pythons, options.rounds)
    if options.only in (None, "layers"):
        subprocess.run([sys.executable, Path(__file__).with_name("layers.py")], check=True)


if __name__ == "__main__":
    main()
