"""Runs an exported `.tflite` on LiteRT, between the task's own pre- and postprocessing."""

import copy
import functools
import os
import threading
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.cpu_options import CpuOptions
from ai_edge_litert.environment import Environment
from ai_edge_litert.options import Options
from ai_edge_litert.tensor_buffer import TensorBuffer

from keras_transformers import tasks
from keras_transformers.errors import UserError
from keras_transformers.limits import LARGEST_TEXT_FILE
from keras_transformers.quiet import hide_native_log_at_exit, native_log_hidden
from keras_transformers.runtimes.keras_runtime import raw_spec
from keras_transformers.runtimes.litert_signature import BufferedSignature
from keras_transformers.runtimes.runtime import DESCRIPTION_FILE, to_arrays
from keras_transformers.storage import check_size, parse_json
from keras_transformers.tasks.task import Arrays, Stages, Task, Tensors


class LiteRTRuntime:
    """On the CPU, unless it is given the file's `signatures` as something else runs them."""

    def __init__(self, path: Path, signatures: Mapping[str, Any] | None = None) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as attachments:
                size = sum(entry.file_size for entry in attachments.infolist())
                check_size(f"What is attached to {path}", size, LARGEST_TEXT_FILE)
                description = parse_json(attachments.read(DESCRIPTION_FILE), path, "export")
                self._exported = tasks.from_description(
                    description.get("task"), path, attachments.read
                )
        except (zipfile.BadZipFile, KeyError) as error:
            raise UserError(
                f"{path} is incomplete, or was not exported by keras-transformers: it carries no "
                f"{DESCRIPTION_FILE}, so its labels and preprocessing are unknown."
            ) from error
        self._signatures = signatures or _on_cpu(path)
        self._batch_size = next(iter(next(iter(self._signatures.values())).shapes.values()))[0]
        # The signatures compute in fixed arrays, which two callers would mix up.
        self._in_use = threading.Lock()
        self._take(self._exported)

    def _take(self, task: Task) -> None:
        self.task = task
        self._preprocess = tf.function(
            task.preprocess, input_signature=[raw_spec(task)], autograph=False
        )
        self._postprocess = tf.function(task.postprocess, reduce_retracing=True, autograph=False)

    def configured(self, **options: Any) -> Self:
        task = self.task.configured(**options)
        if not self._exported.litert_takes(task):
            raise UserError(
                f"{self._path} was exported with fixed settings that do not allow {options}. "
                "Export the model again with those."
            )
        runtime = copy.copy(self)
        runtime._take(task)
        return runtime

    def serve(self, raw: Sequence[bytes]) -> Arrays:
        stages = Stages(self._preprocess, self.network, self._postprocess)
        return to_arrays(self.task.serve(tf.constant(list(raw), tf.string), stages))

    def network(self, inputs: Tensors) -> Arrays:
        arrays = {name: np.asarray(tensor) for name, tensor in inputs.items()}
        count = len(next(iter(arrays.values())))
        chunks = []
        for start in range(0, count, self._batch_size):
            # The file's batch size is fixed, so a short batch is filled with its last example.
            rows = np.arange(start, start + self._batch_size).clip(max=count - 1)
            chunk = {name: array[rows] for name, array in arrays.items()}
            with self._in_use:
                chunks.append(self.task.run_litert(self._signatures, chunk))
        return {
            name: np.concatenate([chunk[name] for chunk in chunks])[:count] for name in chunks[0]
        }

    def keras_task(self) -> Task:
        raise UserError(
            f"{self._path} can predict, evaluate and be benchmarked, but conversion has folded its "
            "weights, so it cannot be trained or exported again. Use the run folder, checkpoint "
            "or SavedModel that it came from."
        )


def _on_cpu(path: Path) -> dict[str, BufferedSignature]:
    # With a cache, the signatures share one packed copy of the weights.
    cpu = CpuOptions(num_threads=usable_cores(), xnnpack_weight_cache_path=":memory")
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
