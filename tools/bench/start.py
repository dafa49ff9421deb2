"""How long each command keeps its user waiting, with the models cached."""

import subprocess
import sys
import tempfile
import time

from contest import DETR, SHARED_DATA, T5, VIT
from quality import CONTESTS


def seconds_until(python: str, arguments: list, text: str | None = None) -> float:
    """Until the command ends, or writes `text` to standard error."""
    start = time.perf_counter()
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-m", "keras_transformers", *arguments], **options) as process:
        lines = []
        for line in process.stderr:
            lines.append(line)
            if text and text in line:
                process.kill()
                return time.perf_counter() - start
    if process.returncode or text:
        sys.exit("".join(lines))
    return time.perf_counter() - start


def run(python: str) -> None:
    photograph = min((SHARED_DATA / "coco-val2017").rglob("*.jpg"))
    sentence = ["--source", "en", "--target", "de", "--text", "Two dogs play in the snow."]
    print("\n| Command | Until | Seconds |\n|---|---|---|")
    for model, given in ((VIT, [photograph]), (DETR, [photograph]), (T5, sentence)):
        seconds = sorted(seconds_until(python, ["predict", model, *given]) for _ in range(3))[1]
        print(f"| `predict {model}` | It ends | {seconds:.1f} |", flush=True)
    for data, contest in CONTESTS.items():
        with tempfile.TemporaryDirectory() as out:
            arguments = [contest.recipe, "--data", SHARED_DATA / data, "--out", out]
            arguments += [f"--{side}={code}" for side, code in contest.languages.items()]
            seconds = seconds_until(python, ["train", *arguments], " step 1 ")
        print(f"| `train {contest.recipe}` | The first step ends | {seconds:.1f} |", flush=True)
