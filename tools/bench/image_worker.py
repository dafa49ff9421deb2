"""What the benchmark processes for images share in both environments: timing work on request.

A worker loads one contestant, then answers each line `[work, batch size]` on standard input with
a line of JSON. Only one worker is at work at a time.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

VIT = "google/vit-base-patch16-224"
DETR = "facebook/detr-resnet-50"
SCENE_CLASSES = 19

Work = Callable[[list[Path]], Callable[[], object]]
"""Image files -> a call to time. "files" work returns each image's best class."""


def serve(works: dict[str, Work], images: list[Path], calls_a_turn: int = 3) -> None:
    for line in sys.stdin:
        work, batch = json.loads(line)
        if work == "classes":
            chunks = [images[start : min(start + 8, batch)] for start in range(0, batch, 8)]
            answer = [int(best) for chunk in chunks for best in works["files"](chunk)()]
        else:
            call, answer = works[work](images[:batch]), []
            for _ in range(1 + calls_a_turn):
                start = time.perf_counter()
                call()
                answer.append(1000 * (time.perf_counter() - start))
            # The first call refills the caches that the other contestants have emptied.
            answer = answer[1:]
        print(json.dumps(answer), flush=True)


def arguments() -> tuple[str, Path, list[Path]]:
    """The contestant, the folder of exports, and the images."""
    contestant, folder = sys.argv[1], Path(sys.argv[2])
    return contestant, folder, [*map(Path, json.loads((folder / "images.json").read_text()))]


def detector_name(contestant: str, folder: Path) -> str:
    return DETR if contestant.startswith("DETR") else str(folder / "deformable")


def made_up_objects(images: int) -> np.ndarray:
    """15 for each image, twice COCO's average: (images, 15, 5)."""
    random = np.random.default_rng(0)
    parts = random.uniform(0.2, 0.8, (images, 15, 2)), random.uniform(0.05, 0.3, (images, 15, 2))
    return np.concatenate([*parts, random.integers(90, size=(images, 15, 1))], 2, dtype="float32")


def made_up_masks(images: int) -> np.ndarray:
    return np.random.default_rng(0).integers(SCENE_CLASSES, size=(images, 256, 256), dtype="uint8")
