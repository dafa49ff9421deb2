"""Times a loaded model."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.runtimes import Runtime

SECONDS = 3.0
LEAST_RUNS = 5


def benchmark(runtime: Runtime, batch_size: int) -> dict[str, Any]:
    """`Predictor.benchmark` describes the result."""
    if batch_size < 1:
        raise UserError(f"The batch size must be at least 1; got {batch_size}.")
    raw = runtime.task.sample_inputs(batch_size)
    first_call = milliseconds(lambda: runtime.serve(raw))
    whole = _repeated(lambda: runtime.serve(raw))
    inputs = runtime.task.preprocess(tf.constant(raw))
    network = _repeated(lambda: runtime.network(inputs))
    low, median, high = statistics.quantiles(whole, n=4)
    return {
        "batch": batch_size,
        "median_ms": median,
        "spread_ms": high - low,
        "network_ms": statistics.median(network),
        "first_call_ms": first_call,
        "inputs_per_second": 1000 * batch_size / median,
    }


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def _repeated(call: Callable[[], object]) -> list[float]:
    call()
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS
    while len(times) < LEAST_RUNS or time.perf_counter() < deadline:
        times.append(milliseconds(call))
    return times
