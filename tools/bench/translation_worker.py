"""What both environments' translation workers share: timing a named group of sentences."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

HUB_ID = "google-t5/t5-small"

Translate = Callable[[list[str]], list[str]]


def serve_sentences(translate: Translate, folder: Path) -> None:
    """Answers with the milliseconds that one pass over the group took for each batch."""
    groups = json.loads((folder / "sentences.json").read_text())
    for line in sys.stdin:
        group, batch = json.loads(line)
        sentences = groups[group]
        batches = [sentences[at : at + batch] for at in range(0, len(sentences), batch)]
        # This refills the caches that the other contestants have emptied.
        translate(sentences[:1])
        start = time.perf_counter()
        for each in batches:
            translate(each)
        print(json.dumps([1000 * (time.perf_counter() - start) / len(batches)]), flush=True)


def arguments() -> tuple[str, Path]:
    """The contestant, and the folder of exports."""
    return sys.argv[1], Path(sys.argv[2])
