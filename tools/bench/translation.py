"""t5-small at beam 4, from text to text, through each of our interfaces and through the peers."""

import json
import random
from pathlib import Path

from racing import SHARED_DATA, Track, print_table, print_target

NEWS = SHARED_DATA / "wmt-newstest" / "en-de" / "newstest2014.en"
CONTESTANTS = {
    "transformers float32": "peers",
    "CTranslate2 int8, 1 thread": "peers",
    "CTranslate2 int8, 2 threads": "peers",
    "CTranslate2 int8, 2 workers": "peers",
    "Keras model float32": "ours",
    "SavedModel float32": "ours",
    ".tflite int8": "ours",
}
# Each group's range of words a sentence, and its number of sentences.
GROUPS = {"short": (1, 10, 6), "middling": (15, 22, 6), "long": (35, 50, 3), "any": (1, 40, 32)}
CASES = [("short", 1), ("middling", 1), ("long", 1), ("any", 32)]


def run(folder: Path, pythons: dict[str, str], rounds: int) -> None:
    if not NEWS.is_file():
        print(f"\nTranslation is not timed: {NEWS} is absent.")
        return
    lines, groups = NEWS.read_text("utf-8").split("\n"), {}
    for name, (least, most, count) in GROUPS.items():
        fitting = [line for line in lines if least <= len(line.split()) <= most]
        groups[name] = random.Random(0).sample(fitting, count)
    (folder / "sentences.json").write_text(json.dumps(groups | {"first": lines[:1]}))

    track = Track("translation", folder, pythons)
    with track.started(CONTESTANTS, ("first", 1)) as heat:
        times = heat.race(CASES, rounds)
    print_table("Translation", CONTESTANTS, CASES, times, {})
    one_sentence = {name: columns[:3] for name, columns in times.items()}
    print_target(one_sentence, ".tflite int8", "CTranslate2 int8", 2.0)
