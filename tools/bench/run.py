"""`make bench`: each model through each of our interfaces and through the peers, in one run.

Each contestant has a process of its own. They take turns, so that a slow spell of the machine
falls on all of them. Ours are in bold, and a ratio above 1 means faster than the first row.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import images
import start
import translation
from contest import SHARED_DATA
from racing import HERE, Track

MODELS = [*images.FAMILIES, "t5"]
PARTS = [*MODELS, "steps", "layers", "start"]
PLOT = HERE.parents[1] / "docs" / "pictures" / "complexity.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--our-python", default=sys.executable)
    parser.add_argument("--peers-python", required=True)
    parser.add_argument("--oldest-python", required=True, help="One that has keras-hub.")
    parser.add_argument("--rounds", type=int, default=3, help="With 0, nothing is timed.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--folder", type=Path, help="Keep exports and answers here, for reuse.")
    options = parser.parse_args()
    if not SHARED_DATA.is_dir():
        sys.exit(f"The benchmarks run on the real data in {SHARED_DATA}, which is absent.")
    pythons = {
        "ours": options.our_python,
        "peers": options.peers_python,
        "hub": options.oldest_python,
    }
    peaks = json.loads(subprocess.check_output([pythons["peers"], HERE / "peak.py"]))
    print("Peak GFLOP/s:", ", ".join(f"{name} {x / 1e9:.0f}" for name, x in peaks.items()))
    with tempfile.TemporaryDirectory() as scratch:
        for name in MODELS:
            (folder := (options.folder or Path(scratch)) / name).mkdir(parents=True, exist_ok=True)
            module = translation if name == "t5" else images
            track = Track(module.__name__, folder, pythons, options.rounds)
            if name in options.only:
                module.run(track, peaks)
            if "steps" in options.only:
                module.run_training(track)
    if "layers" in options.only:
        subprocess.run([pythons["hub"], HERE / "layers.py", PLOT], check=True)
    if "start" in options.only:
        start.run(pythons["ours"])


if __name__ == "__main__":
    main()
