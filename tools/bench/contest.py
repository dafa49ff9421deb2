"""What every contestant's process shares, whichever environment it runs in.

    python <track>_<side>.py FOLDER CONTESTANT [--prepare]

With `--prepare`, it writes its export and its answers to FOLDER. Otherwise it times each
`[work, batch size]` on standard input, and replies with a line of milliseconds.
"""

import dataclasses
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
VIT, DETR, T5 = "google/vit-base-patch16-224", "facebook/detr-resnet-50", "google-t5/t5-small"
SCENE_CLASSES = 19
# Without instructions for bfloat16, nobody would choose it, and its rows are left out.
FLOATS = ["float32", *["bfloat16"] * ("_bf16" in Path("/proc/cpuinfo").read_text())]
FASTEST_FLOAT = FLOATS[-1]
# A call that takes longer is not repeated in a turn, and needs no warm cache.
LONG_CALL_MS = 700

type Work = Callable[[int], Callable[[], object]]
"""A batch size -> the call to time."""


@dataclasses.dataclass(frozen=True)
class Entry:
    """`inputs` is what the track wrote for all its contestants."""

    folder: Path
    name: str
    prepares: bool

    @property
    def family(self) -> str:
        return self.folder.name

    @property
    def inputs(self) -> dict[str, Any]:
        return json.loads((self.folder / "inputs.json").read_text())

    @property
    def export(self) -> Path:
        return self.folder / self.name.strip(".").replace(" ", "_")

    def write(self, kind: str, content: Any) -> None:
        (self.folder / f"{self.name}.{kind}.json").write_text(json.dumps(content))


def entry() -> Entry:
    return Entry(Path(sys.argv[1]), sys.argv[2], "--prepare" in sys.argv)


def serve(works: dict[str, Work]) -> None:
    """The work "first" is one call of the first of `works`."""
    seen = set()
    for line in sys.stdin:
        work, batch = json.loads(line)
        name = next(iter(works)) if work == "first" else work
        call = works[name](batch) if name in works else None
        times = [_milliseconds(call)] if call else []
        is_new = line not in seen and work != "file"
        if call and work != "first" and (is_new or times[0] < LONG_CALL_MS):
            # The first call refills the caches that the other contestants have emptied.
            times = [_milliseconds(call) for _ in range(2 if times[0] < LONG_CALL_MS else 1)]
        seen.add(line)
        print(json.dumps(times), flush=True)


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def made_up_objects(images: int) -> np.ndarray:
    """15 for each image, twice COCO's average: (images, 15, 5)."""
    random = np.random.default_rng(0)
    parts = random.uniform(0.2, 0.8, (images, 15, 2)), random.uniform(0.05, 0.3, (images, 15, 2))
    return np.concatenate([*parts, random.integers(90, size=(images, 15, 1))], 2, dtype="float32")


def made_up_masks(images: int) -> np.ndarray:
    return np.random.default_rng(0).integers(SCENE_CLASSES, size=(images, 256, 256), dtype="uint8")


def made_up_ids(sentences: int) -> np.ndarray:
    return np.random.default_rng(0).integers(3, 37_000, (sentences, 32), dtype="int32")
