"""A `.tflite` loaded for the CPU's cores: all on one input, or each on inputs of its own."""

import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.cpu_options import CpuOptions
from ai_edge_litert.environment import Environment
from ai_edge_litert.options import Options
from ai_edge_litert.tensor_buffer import TensorBuffer

from keras_transformers.errors import UserError
from keras_transformers.quiet import hide_native_log_at_exit, native_log_hidden
from keras_transformers.runtimes.litert_signature import BufferedSignature
from keras_transformers.tasks.task import Arrays, Chunk, Signatures

# Each holds a copy of the weights.
MOST_WORKERS = 4


class Workers:
    """With `signatures`, something else runs the file, and there is only that one worker."""

    def __init__(self, path: Path, signatures: Signatures | None = None) -> None:
        self._path, self._file = path, _identity(path)
        self._count = 1 if signatures else min(usable_cores(), MOST_WORKERS)
        self.signatures = signatures or _on_cpu(path, usable_cores())
        self._idle: queue.SimpleQueue[Signatures] = queue.SimpleQueue()
        # The signatures compute in fixed arrays, which two callers would mix up.
        self._in_use = threading.Lock()

    def map(
        self, run: Callable[[Signatures, Chunk], Arrays], chunks: Sequence[Chunk]
    ) -> list[Arrays]:
        """Threads that share an input wait for each other at every op, so many are shared out."""

        def on_an_idle_worker(chunk: Chunk) -> Arrays:
            own = self._idle.get()
            try:
                return run(own, chunk)
            finally:
                self._idle.put(own)

        with self._in_use:
            if self._count == 1 or len(chunks) < 2 * self._count or not self._started():
                return [run(self.signatures, chunk) for chunk in chunks]
            with ThreadPoolExecutor(self._count) as threads:
                return list(threads.map(on_an_idle_worker, chunks))

    def _started(self) -> bool:
        """False if the file has been replaced or removed since it was loaded."""
        while self._idle.qsize() < self._count:
            if not (self._path.exists() and _identity(self._path) == self._file):
                return False
            self._idle.put(_on_cpu(self._path, max(usable_cores() // self._count, 1)))
        return True


def _identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _on_cpu(path: Path, threads: int) -> Signatures:
    # With a cache, the signatures share one packed copy of the weights.
    cpu = CpuOptions(num_threads=threads, xnnpack_weight_cache_path=":memory")
    try:
        with native_log_hidden():
            model = CompiledModel.from_file(
                str(path), environment=_environment(), options=Options(cpu_options=cpu)
            )
    except (ValueError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    return {name: BufferedSignature(model, name) for name in model.get_signature_list()}


@functools.cache
def _environment() -> Environment:
    """LiteRT logs whenever one of these starts or ends, and that cannot be turned off."""
    # Writing to a buffer starts another, which lasts as long as the process.
    TensorBuffer.create_from_host_memory(np.zeros(1, "float32")).write(np.zeros(1, "float32"))
    hide_native_log_at_exit()
    return Environment.create()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
