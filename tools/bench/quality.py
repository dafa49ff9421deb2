"""`make bench-quality`: each recipe for a user's own data, in half a PyTorch baseline's time.

It also gives the share of a run that the steps spend waiting for their batches.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contest import SHARED_DATA

import keras_transformers as kt


@dataclasses.dataclass(frozen=True)
class Contest:
    recipe: str
    baseline_minutes: float
    split: str | None = None
    languages: dict[str, str] = dataclasses.field(default_factory=dict)


CONTESTS = {
    "clothing": Contest("classification/vit_finetune", 5),
    "multi30k": Contest(
        "translation/transformer_small", 10, "test_2016_flickr", {"source": "en", "target": "de"}
    ),
    "bccd": Contest("detection/detr_finetune", 10),
    "camvid": Contest("segmentation/setr_finetune", 10),
}


def ours(data: str, out: Path) -> dict[str, float]:
    """The last checkpoint's score, since the validation split would choose the best one."""
    contest, train = CONTESTS[data], kt.train
    import keras

    class Waits(keras.callbacks.Callback):
        """Between two steps of a period, the trainer fetches a batch and may save."""

        steps, waited, ended = 0, 0.0, None

        def on_epoch_begin(self, epoch, logs=None):
            self.ended = None

        def on_train_batch_begin(self, batch, logs=None):
            self.waited += time.perf_counter() - self.ended if self.ended else 0

        def on_train_batch_end(self, batch, logs=None):
            self.steps, self.ended = self.steps + 1, time.perf_counter()

    waits, minutes = Waits(), contest.baseline_minutes / 2
    options = {"minutes": minutes, "callbacks": [waits], **contest.languages}
    train(contest.recipe, SHARED_DATA / data, out, **options)
    last = kt.load(out / "last.keras")
    score = last.evaluate(SHARED_DATA / data, contest.split)[last.task.main_score]
    return {"steps": waits.steps, "score": score, "waiting": waits.waited / (60 * minutes)}


def printed_by(*command: object) -> dict[str, float]:
    return json.loads(subprocess.check_output([*map(str, command)]).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python")
    parser.add_argument("--only", nargs="+", choices=CONTESTS, default=CONTESTS)
    parser.add_argument("--ours-into", type=Path, help="Run only our side, into this run folder.")
    options = parser.parse_args()
    if options.ours_into:
        print(json.dumps(ours(*options.only, options.ours_into)))
        return
    print("| Data | Baseline | Ours, in half the time | Between steps |\n|---|---|---|---|")
    for data in options.only:
        script, minutes = (
            Path(__file__).with_name("quality_peers.py"),
            CONTESTS[data].baseline_minutes,
        )
        baseline = printed_by(options.peers_python, script, data, "--minutes", minutes)
        with tempfile.TemporaryDirectory() as out:
            own = printed_by(sys.executable, __file__, "--only", data, "--ours-into", out)
        cells = " | ".join(f"{x['score']:.3f} in {x['steps']} steps" for x in (baseline, own))
        print(f"| {data} | {cells} | {own['waiting']:.1%} |", flush=True)


if __name__ == "__main__":
    main()
