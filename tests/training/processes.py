"""Training in processes of its own, which a test can signal, and clusters of them on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

from tests.helpers import REPOSITORY


@contextlib.contextmanager
def started(*arguments, log, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=output,
            stderr=output,
            cwd=REPOSITORY,
            env=inherited | environment,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def two_workers(arguments_of, logs):
    """Worker n runs Python with `arguments_of(n)`, and writes to `logs`/n.log."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                started(
                    *arguments_of(index),
                    log=logs / f"{index}.log",
                    TF_CONFIG=json.dumps(
                        {"cluster": cluster, "task": {"type": "worker", "index": index}}
                    ),
                )
            )
            for index in range(2)
        ]


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)
