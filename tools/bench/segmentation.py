"""SETR-PUP on ViT-B through each of our interfaces and through tools/setr_torch.py."""

from pathlib import Path

from racing import Track, print_table, write_photographs

INFERENCE = {
    "PyTorch float32": "peers",
    "PyTorch bfloat16": "peers",
    "Keras model float32": "ours",
    "SavedModel float32": "ours",
    "SavedModel bfloat16": "ours",
    ".tflite int8": "ours",
}
TRAINING = {"PyTorch bfloat16 autocast": "peers", "train bfloat16": "ours"}
SERVING_CASES, TRAINING_CASES = [("network", 1), ("files", 1)], [("train", 2)]


def run(folder: Path, pythons: dict[str, str], rounds: int) -> None:
    write_photographs(folder, (1024, 768))
    track = Track("segmentation", folder, pythons)
    heats = {"512x512": (INFERENCE, SERVING_CASES), "256x256": (TRAINING, TRAINING_CASES)}
    for size, (sides, cases) in heats.items():
        with track.started(sides, cases[0]) as heat:
            print_table(f"SETR-PUP at {size}", sides, cases, heat.race(cases, rounds), {})
