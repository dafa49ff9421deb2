"""Runs an exported `.tflite` on LiteRT, between the task's own pre- and postprocessing."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_transformers import tasks
from keras_transformers.errors import UserError
from keras_transformers.quiet import native_log_hidden
from keras_transformers.runtimes.keras_runtime import raw_spec
from keras_transformers.runtimes.runtime import DESCRIPTION_FILE, to_arrays
from keras_transformers.storage import parse_json
from keras_transformers.tasks.task import Arrays, Task, Tensors

SIGNATURE = "serving_default"


class LiteRTRuntime:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as attachments:
                description = parse_json(attachments.read(DESCRIPTION_FILE), path, "export")
        except (zipfile.BadZipFile, KeyError) as error:
            raise UserError(
                f"{path} is incomplete, or was not exported by keras-transformers: it carries no "
                f"{DESCRIPTION_FILE}, so its labels and preprocessing are unknown."
            ) from error
        self.task = tasks.from_description(description.get("task"), path)
        try:
            with native_log_hidden():
                interpreter = Interpreter(model_path=str(path), num_threads=_usable_cores())
                interpreter.allocate_tensors()
                self._runner = interpreter.get_signature_runner(SIGNATURE)
        except (ValueError, RuntimeError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
        self._batch_size = next(iter(self._runner.get_input_details().values()))["shape"][0]
        self._preprocess = tf.function(
            self.task.preprocess, input_signature=[raw_spec(self.task)], autograph=False
        )
        self._postprocess = tf.function(
            self.task.postprocess, reduce_retracing=True, autograph=False
        )

    def serve(self, raw: Sequence[bytes]) -> Arrays:
        outputs = self.network(self._preprocess(tf.constant(list(raw), tf.string)))
        return to_arrays(self._postprocess(outputs))

    def network(self, inputs: Tensors) -> Arrays:
        arrays = {name: np.asarray(tensor) for name, tensor in inputs.items()}
        count = len(next(iter(arrays.values())))
        chunks = []
        for start in range(0, count, self._batch_size):
            # The file's batch size is fixed, so a short batch is filled with its last example.
            rows = np.arange(start, start + self._batch_size).clip(max=count - 1)
            chunks.append(self._runner(**{name: array[rows] for name, array in arrays.items()}))
        return {
            name: np.concatenate([chunk[name] for chunk in chunks])[:count] for name in chunks[0]
        }

    def keras_task(self) -> Task:
        raise UserError(
            f"{self._path} can predict, evaluate and be benchmarked, but conversion has folded its "
            "weights, so it cannot be trained or exported again. Use the run folder, checkpoint "
            "or SavedModel that it came from."
        )


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
