"""ViT-B/16 through each of our interfaces and through the peers."""

import json
import operator
import statistics
from importlib import resources
from pathlib import Path

from racing import SHARED_DATA, Track, print_table, print_target

IMAGENET_SAMPLE = SHARED_DATA / "imagenet-sample"
INFERENCE = {
    "transformers float32": "peers",
    "transformers bfloat16": "peers",
    "ONNX Runtime int8": "peers",
    "ONNX Runtime int8, fused": "peers",
    "OpenVINO bfloat16": "peers",
    "OpenVINO int8": "peers",
    "Keras model float32": "ours",
    "SavedModel float32": "ours",
    "SavedModel bfloat16": "ours",
    ".tflite float32": "ours",
    ".tflite int8": "ours",
    ".tflite int8, half the tokens merged": "ours",
}
TRAINING = {"PyTorch bfloat16 autocast": "peers", "train bfloat16": "ours", "fit bfloat16": "ours"}
CASES = [("network", 1), ("network", 8), ("files", 1), ("files", 8)]


def labelled_images() -> tuple[list[Path], list[int] | None]:
    """The ImageNet sample and its classes; without it, two photographs that scikit-learn ships."""
    if not IMAGENET_SAMPLE.is_dir():
        return sorted(Path(str(resources.files("sklearn.datasets.images"))).glob("*.jpg")) * 4, None
    index = json.loads((IMAGENET_SAMPLE / "imagenet_class_index.json").read_text())
    numbers = {folder: int(number) for number, (folder, _) in index.items()}
    paths = sorted(IMAGENET_SAMPLE.glob("images/*/*"))
    return paths, [numbers[path.parent.name] for path in paths]


def run(folder: Path, pythons: dict[str, str], rounds: int) -> None:
    images, classes = labelled_images()
    (folder / "images.json").write_text(json.dumps([str(path) for path in images]))
    others = sorted((SHARED_DATA / "coco-val2017").rglob("*.jpg"))[:32] or images
    (folder / "calibration.json").write_text(json.dumps([str(path) for path in others]))
    track = Track("classification", folder, pythons)

    with track.started(INFERENCE, ("classes", 1)) as heat:
        first = {name: f"{seconds:.1f} s" for name, seconds in heat.seconds_to_first_answer.items()}
        times, extras = heat.race(CASES, rounds), {"start to first result": first}
        found = {name: x.ask("classes", len(images)) for name, x in heat.workers.items()}
        extras["peak memory"] = {name: x.peak_memory() for name, x in heat.workers.items()}
    for heading, wanted in (("top-1", classes), ("as float32", found["transformers float32"])):
        if wanted:
            shares = {
                name: statistics.fmean(map(operator.eq, x, wanted)) for name, x in found.items()
            }
            extras[heading] = {name: f"{share:.3f}" for name, share in shares.items()}
    print_table("Inference", INFERENCE, CASES, times, extras)
    print_target(times, "SavedModel float32", "transformers float32", 1.7)
    top1 = {name: float(extras.get("top-1", {}).get(name, 0)) for name in INFERENCE}
    least = top1["transformers float32"] - 0.0101
    # Only a peer within a point of float32 sets the bar.
    peers = tuple(name for name in INFERENCE if INFERENCE[name] == "peers" and top1[name] >= least)
    print_target(times, ".tflite int8", peers, 1.1)
    print_target(times, ".tflite int8, half the tokens merged", peers, 1.4)

    with track.started(TRAINING, ("train", 1)) as heat:
        times = heat.race([("train", 8)], rounds)
    print_table("One AdamW step", TRAINING, [("train", 8)], times, {})
