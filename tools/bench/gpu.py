"""`make bench-gpu`: our layers, models and matching loss on JAX, against PyTorch, on one GPU.

It needs one environment with Keras, JAX, PyTorch, transformers and timm, and no TensorFlow. All is
in bfloat16, with random weights and inputs that are on the GPU already.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_cases import CASES, REPEATS
from racing import HERE, Table, Worker

OURS, EAGER, COMPILED = "Keras model on JAX", "PyTorch", "PyTorch, compiled"
# Their matching leaves the GPU for SciPy, which breaks a compiled graph into many.
EAGER_ONLY = ("matching loss", "detr", "deformable")
# Those of a wave compile at the same time, and share the GPU's memory.
WAVES = (
    ("attention", "encoder block", "decoder block", "matching loss", "transformer"),
    ("vit", "detr", "deformable", "setr"),
)


def race(heats: list[str], folder: Path, rounds: int) -> None:
    workers = {}
    with contextlib.ExitStack() as stack:
        for heat in heats:
            for name in (EAGER, *[COMPILED] * (heat not in EAGER_ONLY), OURS):
                script = HERE / ("gpu_ours.py" if name == OURS else "gpu_peers.py")
                command = [sys.executable, script, folder / heat, name]
                workers[heat, name] = Worker(command, folder / f"{heat} {name}.log")
                stack.enter_context(workers[heat, name].process)
        with ThreadPoolExecutor(len(workers)) as pool:
            list(pool.map(lambda key: [workers[key].ask(*x) for x in CASES[key[0]]], workers))
        for heat in heats:
            own = {name: worker for (each, name), worker in workers.items() if each == heat}
            table = Table(CASES[heat], {name: [[] for _ in CASES[heat]] for name in own}, {})
            for _ in range(rounds):
                for column, case in enumerate(table.cases):
                    for name, worker in own.items():
                        table.times[name][column] += [x / REPEATS for x in worker.ask(*case)]
            table.show(f"{heat}, ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ |= {"KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryDirectory() as folder:
        for wave in WAVES:
            if heats := [heat for heat in wave if heat in options.only]:
                race(heats, Path(folder), options.rounds)


if __name__ == "__main__":
    main()
