"""ViT, the two DETRs and SETR, through each of our interfaces and through the peers."""

import dataclasses
import json

from contest import FASTEST_FLOAT
from photographs import Coco, ImageNet
from racing import OUR_FLOATS, OUR_STEP, OURS, PEER_STEP, PYTORCH, Track

ENGINES = ["ONNX Runtime int8", f"OpenVINO {FASTEST_FLOAT}", "OpenVINO int8"]
MERGED, CALIBRATED = ".tflite int8, merged", ".tflite int8, calibrated"
# A detector's transformer loses much accuracy in static int8, so an expert would leave it out.
BACKBONE_ONLY = "OpenVINO int8, backbone"
COMPILED = f"SavedModel {FASTEST_FLOAT}, XLA"


@dataclasses.dataclass(frozen=True)
class Family:
    """`targets` are our rows' least ratios to the fastest peer that is accurate enough."""

    title: str
    photographs: type[Coco | ImageNet]
    size: tuple[int, int]
    other_size: tuple[int, int]
    large_batch: int
    is_trained: bool
    more_contestants: list[str]
    targets: dict[str, float]
    training_batch: int
    training_target: float = 1.0


FAMILIES = {
    "vit": Family(
        *("ViT-B/16", ImageNet, (224, 224), (384, 384), 8, True),
        ["keras-hub float32", ".tflite float32", ".tflite int8", MERGED],
        {".tflite int8": 1.1, MERGED: 1.4},
        training_batch=8,
    ),
    "detr": Family(
        *("DETR-R50", Coco, (800, 1066), (360, 480), 4, True),
        [BACKBONE_ONLY, ".tflite int8", CALIBRATED],
        {CALIBRATED: 1.4},
        training_batch=2,
    ),
    "deformable": Family(
        *("Deformable DETR-R50", Coco, (800, 1066), (360, 480), 2, False),
        [BACKBONE_ONLY, COMPILED, ".tflite int8"],
        {COMPILED: 1.7},
        training_batch=2,
        training_target=3.0,
    ),
    "setr": Family(
        *("SETR-PUP on ViT-B", Coco, (512, 512), (256, 256), 2, False),
        [".tflite int8", MERGED],
        {".tflite int8": 1.4, MERGED: 1.4},
        training_batch=2,
    ),
}


def write_inputs(track: Track) -> Coco | ImageNet:
    family = FAMILIES[track.folder.name]
    photographs = family.photographs(track.folder)
    # Random weights have no score to keep, and the ranges do not change the speed.
    calibration = photographs.calibration[: None if family.is_trained else 1]
    inputs = {"scored": photographs.scored, "calibration": calibration}
    inputs |= {
        "size": family.size,
        "other size": family.other_size,
        "is trained": family.is_trained,
    }
    (track.folder / "inputs.json").write_text(json.dumps(inputs, default=str))
    return photographs


def run(track: Track, peaks: dict[str, float]) -> None:
    family, photographs = FAMILIES[track.folder.name], write_inputs(track)
    usual, names = PYTORCH[0], [*PYTORCH, *ENGINES, *OUR_FLOATS, *family.more_contestants]
    answers = {
        name: track.answers(name) for name in sorted(names, key=lambda x: x.startswith(OURS))
    }
    if not track.rounds:
        return

    networks = [("network", 1), ("network", family.large_batch)]
    table = track.race([*answers], [("files", 1), *networks, ("other size", 1)])
    table.add_share_of_peak(1, track.stored(usual, "operations"), peaks)
    scores = {name: photographs.score(found) for name, found in answers.items() if found}
    if scores:
        agreements = {name: photographs.score(answers[name], answers[usual]) for name in scores}
        for heading, values in ((photographs.score_name, scores), ("as float32", agreements)):
            table.extras[heading] = {name: f"{value:.3f}" for name, value in values.items()}
    table.show(f"{family.title}, ms")
    least = scores.get(usual, 0) - photographs.max_drop - 1e-9
    accurate = [name for name in names if scores.get(name, 1) >= least]
    peers = [name for name in accurate if not name.startswith(OURS)]
    for ours, target in family.targets.items():
        if ours in accurate:
            table.show_target(ours, peers, target, [("files", 1), *networks])
        else:
            print(f"\n{ours} is too far from float32's {photographs.score_name} (MISSED).")
    table.show_float_targets([("files", 1), *networks])


def run_training(track: Track) -> None:
    family = FAMILIES[track.folder.name]
    write_inputs(track)
    cases = [("train", family.training_batch)]
    fit = [f"fit {FASTEST_FLOAT}"] if track.folder.name == "vit" else []
    table = track.race([PEER_STEP, OUR_STEP, *fit], cases)
    table.show(f"A step of {family.title}, ms")
    table.show_target(OUR_STEP, [PEER_STEP], family.training_target, cases)
