"""DETR-R50 and Deformable DETR-R50 through each of our interfaces and through transformers."""

import statistics
from pathlib import Path

from racing import Track, print_table, print_target, write_photographs

INFERENCE = {
    "DETR": {
        "transformers float32": "peers",
        "transformers bfloat16": "peers",
        "Keras model float32": "ours",
        "SavedModel float32": "ours",
        ".tflite int8": "ours",
    },
    "Deformable DETR": {
        "transformers float32": "peers",
        "SavedModel float32": "ours",
        ".tflite int8": "ours",
    },
}
TRAINING = {"PyTorch bfloat16 autocast": "peers", "train bfloat16": "ours"}
SERVING_CASES, TRAINING_CASES = [("files", 1)], [("train", 2)]


def run(folder: Path, pythons: dict[str, str], rounds: int) -> None:
    write_photographs(folder, (640, 480))
    track = Track("detection", folder, pythons)

    for family, contestants in INFERENCE.items():
        sides = {f"{family}, {name}": side for name, side in contestants.items()}
        with track.started(sides, SERVING_CASES[0]) as heat:
            times = heat.race(SERVING_CASES, rounds)
        print_table("800x1066", sides, SERVING_CASES, times, {})
    print_target(times, "Deformable DETR, SavedModel float32", "Deformable DETR, transformers", 2.0)

    for family in INFERENCE:
        sides = {f"{family}, {name}": side for name, side in TRAINING.items()}
        with track.started(sides, TRAINING_CASES[0]) as heat:
            times = heat.race(TRAINING_CASES, rounds)
            ours = f"{family}, train bfloat16"
            matcher = statistics.median(heat.workers[ours].ask("matcher", 2))
        print_table("One AdamW step at 480x640", sides, TRAINING_CASES, times, {})
        share = matcher / statistics.median(times[ours][0])
        print(f"\nThe matcher takes {matcher:.1f} ms, {share:.1%} of our step.")
    print_target(times, "Deformable DETR, train bfloat16", "Deformable DETR, PyTorch", 2.5)
