"""Runs an exported `.tflite` on LiteRT, between the task's own pre- and postprocessing."""

import copy
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_transformers import tasks
from keras_transformers.errors import UserError
from keras_transformers.limits import LARGEST_TEXT_FILE
from keras_transformers.runtimes.keras_runtime import raw_spec, served_by
from keras_transformers.runtimes.litert_workers import Workers
from keras_transformers.runtimes.runtime import DESCRIPTION_FILE
from keras_transformers.storage import check_size, parse_json
from keras_transformers.tasks.task import Arrays, Chunk, Signatures, Stages, Task, Tensors


class LiteRTRuntime:
    """On the CPU, unless it is given the file's `signatures` as something else runs them."""

    def __init__(self, path: Path, signatures: Signatures | None = None) -> None:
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
        self._workers = Workers(path, signatures)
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

    def batches(self, raw: Sequence[bytes]) -> Iterable[list[int]]:
        return self.task.litert_batches(raw)

    def serve(self, raw: Sequence[bytes]) -> Arrays:
        stages = Stages(self._preprocess, self.network, self._postprocess)
        return served_by(lambda inputs: self.task.serve(inputs, stages), raw)

    def network(self, inputs: Tensors) -> Arrays:
        arrays = {name: np.asarray(tensor) for name, tensor in inputs.items()}
        chunks = self.task.litert_chunks(self._workers.signatures, arrays)

        def run(signatures: Signatures, chunk: Chunk) -> Arrays:
            # A signature's batch size is fixed, so a short batch is filled with its last example.
            rows = np.pad(chunk.rows, (0, chunk.size - len(chunk.rows)), "edge")
            outputs = self.task.run_litert(signatures, {k: x[rows] for k, x in arrays.items()})
            return {name: values[: len(chunk.rows)] for name, values in outputs.items()}

        parts = self._workers.map(run, chunks)
        order = np.argsort(np.concatenate([chunk.rows for chunk in chunks]))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def keras_task(self) -> Task:
        raise UserError(
            f"{self._path} can predict, evaluate and be benchmarked, but conversion has folded its "
            "weights, so it cannot be trained, explained or exported again. Use the run folder, "
            "checkpoint or SavedModel that it came from."
        )
