"""Contestants in processes of their own, which take turns, and the tables of their times."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from contest import FASTEST_FLOAT, FLOATS

HERE = Path(__file__).parent
OURS = ("Keras model", "SavedModel", ".tflite", "train", "fit")
PYTORCH = [f"PyTorch {name}" for name in FLOATS]
OUR_FLOATS = ["Keras model float32", *(f"SavedModel {name}" for name in FLOATS)]
PEER_STEP, OUR_STEP = f"PyTorch {FASTEST_FLOAT} step", f"train {FASTEST_FLOAT}"
type Case = tuple[str, int]
"""A kind of work, and a batch size."""


class Worker:
    def __init__(self, command: list, log: Path) -> None:
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            )

    def ask(self, work: str, batch: int) -> list[float]:
        print(json.dumps([work, batch]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(self.log.read_text())
        # Thread pools spin for a moment after their work, which would slow the next contestant.
        time.sleep(0.1)
        return json.loads(answer)

    def peak_memory(self) -> str:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return f"{int(status.partition('VmHWM:')[2].split()[0]) * 1024 / 1e9:.2f} GB"


@dataclasses.dataclass
class Table:
    """`times` has each contestant's milliseconds for each case; `extras`, further columns."""

    cases: list[Case]
    times: dict[str, list[list[float]]]
    extras: dict[str, dict[str, str]]

    def median(self, name: str, column: int) -> float:
        return statistics.median(self.times[name][column])

    def add_share_of_peak(self, column: int, operations: float, peaks: dict[str, float]) -> None:
        """Against the peak in the precision that a contestant's name has."""
        self.extras["share of peak"] = {
            name: f"{1000 * operations / self.median(name, column) / peak:.0%}"
            for name in self.times
            for precision, peak in peaks.items()
            if precision in name.replace(",", "").split()
        }

    def show(self, title: str) -> None:
        headings = [title, *(f"{work}, batch {batch}" for work, batch in self.cases), *self.extras]
        print(f"\n| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
        for name, columns in self.times.items():
            cells = [f"**{name}**" if name.startswith(OURS) else name]
            cells += [self._cell(name, column) for column in range(len(columns))]
            cells += [extra.get(name, "") for extra in self.extras.values()]
            print(f"| {' | '.join(cells)} |", flush=True)

    def _cell(self, name: str, column: int) -> str:
        if not (values := self.times[name][column]):
            return ""
        low, median, high = statistics.quantiles(values * 2, n=4, method="inclusive")
        ratio = self.median(next(iter(self.times)), column) / median
        digits = int(median < 20)
        return f"{median:.{digits}f} ± {(high - low) / 2:.{digits}f}, {ratio:.2f}x"

    def show_target(self, ours: str, peers: list[str], target: float, cases: list[Case]) -> None:
        """In each case, the fastest of `peers` is the bar."""
        verdicts = []
        for column in map(self.cases.index, cases):
            times = {name: self.median(name, column) for name in peers if self.times[name][column]}
            fastest = min(times, key=times.get)
            ratio = times[fastest] / self.median(ours, column)
            verdicts.append(f"{ratio:.2f}x {fastest} ({'met' if ratio >= target else 'MISSED'})")
        print(f"\n{ours}, against a target of {target}x: {'; '.join(verdicts)}.", flush=True)

    def show_float_targets(self, cases: list[Case]) -> None:
        """Each of ours against PyTorch in the same precision."""
        for ours in OUR_FLOATS:
            precision = ours.split()[-1]
            target = 1.7 if precision == "float32" else 1.0
            self.show_target(ours, [f"PyTorch {precision}"], target, cases)


@dataclasses.dataclass
class Track:
    """Runs `<script>_ours.py`, `<script>_peers.py` and `<script>_hub.py`, on `folder`."""

    script: str
    folder: Path
    pythons: dict[str, str]
    rounds: int

    def _command(self, name: str) -> list:
        side = "ours" if name.startswith(OURS) else "hub" if "keras-hub" in name else "peers"
        return [self.pythons[side], HERE / f"{self.script}_{side}.py", self.folder, name]

    def stored(self, name: str, kind: str) -> Any:
        return json.loads((self.folder / f"{name}.{kind}.json").read_text())

    def answers(self, name: str) -> list:
        """The contestant exports and answers once for a folder."""
        if not (self.folder / f"{name}.answers.json").exists():
            command = [*self._command(name), "--prepare"]
            prepared = subprocess.run(command, input="", capture_output=True, text=True)
            if prepared.returncode:
                sys.exit(f"{name}: {prepared.stderr}")
        return self.stored(name, "answers")

    def race(self, names: list[str], cases: list[Case]) -> Table:
        """Memory is the peak up to the end of the first case."""
        table = Table(cases, {name: [[] for _ in cases] for name in names}, {})
        workers, first = {}, table.extras.setdefault("first result", {})
        with contextlib.ExitStack() as stack:
            for name in names:
                start = time.perf_counter()
                workers[name] = Worker(self._command(name), self.folder / f"{name}.log")
                stack.enter_context(workers[name].process)
                workers[name].ask("first", cases[0][1])
                first[name] = f"{time.perf_counter() - start:.1f} s"
            for _ in range(self.rounds):
                for column, case in enumerate(cases):
                    for name, worker in workers.items():
                        table.times[name][column] += worker.ask(*case)
                    memory = {name: worker.peak_memory() for name, worker in workers.items()}
                    table.extras.setdefault("peak memory", memory)
        return table
