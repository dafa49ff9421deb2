"""Contestants in processes of their own, which take turns, and the tables of their times."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from PIL import Image

HERE = Path(__file__).parent
SHARED_DATA = HERE.parents[2] / "shared" / "data"


def write_photographs(folder: Path, size: tuple[int, int]) -> None:
    """scikit-learn's two, at this (width, height), as the workers' images."""
    photographs = sorted(Path(str(resources.files("sklearn.datasets.images"))).glob("*.jpg"))
    for path in photographs:
        Image.open(path).resize(size).save(folder / path.name, quality=92)
    (folder / "images.json").write_text(json.dumps([str(folder / p.name) for p in photographs]))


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

    def peak_memory(self) -> str:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return f"{int(status.partition('VmHWM:')[2].split()[0]) * 1024 / 1e9:.1f} GB"


@dataclasses.dataclass
class Heat:
    workers: dict[str, Worker]
    seconds_to_first_answer: dict[str, float]

    def race(self, cases: list, rounds: int) -> dict[str, list[list[float]]]:
        """Each contestant's times for each case."""
        times = {name: [[] for _ in cases] for name in self.workers}
        for _ in range(rounds):
            for column, case in enumerate(cases):
                for name, worker in self.workers.items():
                    times[name][column] += worker.ask(*case)
        return times


class Track:
    """Runs `<task>_ours.py` and `<task>_peers.py`, which first write their exports to `folder`."""

    def __init__(self, task: str, folder: Path, pythons: dict[str, str]) -> None:
        self._task, self._folder, self._pythons = task, folder, pythons
        # The peers go first, since ours may start from a checkpoint that they write.
        for side in ("peers", "ours"):
            prepared = subprocess.run(
                self._command(side, "prepare"), capture_output=True, text=True
            )
            if prepared.returncode:
                sys.exit(prepared.stderr)

    def _command(self, side: str, name: str) -> list:
        return [self._pythons[side], HERE / f"{self._task}_{side}.py", name, self._folder]

    @contextlib.contextmanager
    def started(self, sides: dict[str, str], first_case: tuple) -> Iterator[Heat]:
        heat = Heat({}, {})
        with contextlib.ExitStack() as stack:
            for name, side in sides.items():
                start = time.perf_counter()
                heat.workers[name] = Worker(self._command(side, name), self._folder / f"{name}.log")
                stack.enter_context(heat.workers[name].process)
                heat.workers[name].ask(*first_case)
                heat.seconds_to_first_answer[name] = time.perf_counter() - start
            yield heat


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


def print_target(times: dict, ours: str, peer: str | tuple[str, ...], target: float) -> None:
    """`peer` starts the names of the rows that count; the fastest of them is the bar."""
    ratios = [
        min(statistics.median(times[name][column]) for name in times if name.startswith(peer))
        / statistics.median(times[ours][column])
        for column in range(len(times[ours]))
    ]
    verdict = "met" if min(ratios) >= target else "MISSED"
    listed = ", ".join(f"{ratio:.2f}x" for ratio in ratios)
    print(f"\n{ours} against {peer}: {listed}. Target {target}x: {verdict}.")
