"""`make bench`: ViT-B/16 through each of our interfaces and through the peers, in one run.

Each contestant has a process of its own. They take turns, so that a slow spell of the machine
falls on all of them. Ours are in bold, and a ratio above 1 means faster than the first row.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

HERE = Path(__file__).parent
IMAGENET_SAMPLE = HERE.parents[2] / "shared" / "data" / "imagenet-sample"
INFERENCE = {
    "transformers float32": "peers",
    "transformers bfloat16": "peers",
    "ONNX Runtime int8": "peers",
    "ONNX Runtime int8, fused": "peers",
    "Keras model float32": "ours",
    "SavedModel float32": "ours",
    "SavedModel bfloat16": "ours",
    ".tflite float32": "ours",
    ".tflite int8": "ours",
}
TRAINING = {"PyTorch bfloat16 autocast": "peers", "train bfloat16": "ours", "fit bfloat16": "ours"}
CASES = [("network", 1), ("network", 8), ("files", 1), ("files", 8)]


class Worker:
    def __init__(self, command: list, log: Path) -> None:
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            )

    def ask(self, work: str, batch: int) -> list:
        print(json.dumps([work, batch]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(self.log.read_text())
        # Thread pools spin for a moment after their work, which would slow the next contestant.
        time.sleep(0.25)
        return json.loads(answer)


def labelled_images() -> tuple[list[Path], list[int] | None]:
    """The ImageNet sample and its classes; without it, two photographs that scikit-learn ships."""
    if not IMAGENET_SAMPLE.is_dir():
        return sorted(Path(str(resources.files("sklearn.datasets.images"))).glob("*.jpg")) * 4, None
    index = json.loads((IMAGENET_SAMPLE / "imagenet_class_index.json").read_text())
    numbers = {folder: int(number) for number, (folder, _) in index.items()}
    paths = sorted(IMAGENET_SAMPLE.glob("images/*/*"))
    return paths, [numbers[path.parent.name] for path in paths]


def race(workers: dict[str, Worker], cases: list, rounds: int) -> dict[str, list[list[float]]]:
    """Each contestant's times for each case."""
    times = {name: [[] for _ in cases] for name in workers}
    for _ in range(rounds):
        for column, case in enumerate(cases):
            for name, worker in workers.items():
                times[name][column] += worker.ask(*case)
    return times


def print_table(title: str, sides: dict, cases: list, times: dict, extras: dict) -> None:
    headings = [title, *(f"{work}, batch {batch}" for work, batch in cases), *extras]
    print(f"\n| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
    baseline = next(iter(times.values()))
    for name, columns in times.items():
        cells = [f"**{name}**" if sides[name] == "ours" else name]
        for values, reference in zip(columns, baseline, strict=True):
            low, median, high = statistics.quantiles(values, n=4)
            ratio = statistics.median(reference) / median
            cells.append(f"{median:.0f} ± {(high - low) / 2:.0f} ms, {ratio:.2f}x")
        print(f"| {' | '.join(cells + [extra[name] for extra in extras.values()])} |", flush=True)


def print_target(times: dict, ours: str, peer: str, target: float) -> None:
    """`peer` starts the names of the rows that count; the fastest of them is the bar."""
    ratios = [
        min(statistics.median(times[name][column]) for name in times if name.startswith(peer))
        / statistics.median(times[ours][column])
        for column in range(len(CASES))
    ]
    verdict = "met" if min(ratios) >= target else "MISSED"
    listed = ", ".join(f"{ratio:.2f}x" for ratio in ratios)
    print(f"\n{ours} against {peer}: {listed}. Target {target}x: {verdict}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    pythons = {"ours": sys.executable, "peers": options.peers_python}
    images, classes = labelled_images()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "images.json").write_text(json.dumps([str(path) for path in images]))

        def command(side: str, name: str) -> list:
            return [pythons[side], HERE / f"{side}.py", name, folder]

        def start(stack: contextlib.ExitStack, side: str, name: str) -> Worker:
            worker = Worker(command(side, name), folder / f"{name}.log")
            stack.enter_context(worker.process)
            return worker

        for side in pythons:
            prepared = subprocess.run(command(side, "prepare"), capture_output=True, text=True)
            if prepared.returncode:
                sys.exit(prepared.stderr)

        with contextlib.ExitStack() as stack:
            workers, extras = {}, {"start to first result": {}}
            for name, side in INFERENCE.items():
                started = time.perf_counter()
                workers[name] = start(stack, side, name)
                workers[name].ask("classes", 1)
                extras["start to first result"][name] = f"{time.perf_counter() - started:.1f} s"
            times = race(workers, CASES, options.rounds)
            if classes:
                extras["top-1"] = {}
                for name, worker in workers.items():
                    pairs = zip(worker.ask("classes", len(images)), classes, strict=True)
                    extras["top-1"][name] = f"{statistics.fmean(a == b for a, b in pairs):.3f}"
        print_table("Inference", INFERENCE, CASES, times, extras)
        print_target(times, "SavedModel float32", "transformers float32", 1.8)
        print_target(times, ".tflite int8", "ONNX Runtime int8", 1.0)

        with contextlib.ExitStack() as stack:
            workers = {}
            for name, side in TRAINING.items():
                workers[name] = start(stack, side, name)
                workers[name].ask("train", 1)
            times = race(workers, [("train", 8)], options.rounds)
        print_table("One AdamW step", TRAINING, [("train", 8)], times, {})
    subprocess.run([sys.executable, HERE / "layers.py"], check=True)


if __name__ == "__main__":
    main()
