"""The half of a benchmark process that both environments share: it times work on request.

A worker loads one contestant, then answers each line `[work, batch size]` on standard input with
a line of JSON. Only one worker is at work at a time.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

HUB_ID = "google/vit-base-patch16-224"
CALLS_A_TURN = 3

Work = Callable[[list[Path]], Callable[[], object]]
"""Image files -> a call to time. "files" work returns each image's best class."""


def serve(works: dict[str, Work], images: list[Path]) -> None:
    for line in sys.stdin:
        work, batch = json.loads(line)
        if work == "classes":
            chunks = [images[start : min(start + 8, batch)] for start in range(0, batch, 8)]
            answer = [int(best) for chunk in chunks for best in works["files"](chunk)()]
        else:
            call, answer = works[work](images[:batch]), []
            for _ in range(1 + CALLS_A_TURN):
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
