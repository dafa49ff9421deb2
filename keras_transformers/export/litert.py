"""Writes a `.tflite` of builtin ops with static shapes."""

import contextlib
import dataclasses
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from keras_transformers.data.data_set import Examples
from keras_transformers.errors import UserError, listing
from keras_transformers.export import activations
from keras_transformers.export.check import SAMPLES, some_inputs
from keras_transformers.export.float16_kernels import with_float16_kernels
from keras_transformers.export.full_integer import in_integers, with_integer_layers
from keras_transformers.export.int8_kernels import with_float_activations, with_int8_kernels
from keras_transformers.export.integer_plan import COARSENESSES
from keras_transformers.export.options import ExportOptions
from keras_transformers.export.saved_model import save_signatures
from keras_transformers.layers.normalization import squares_kept_small
from keras_transformers.layers.rows import rank_kept
from keras_transformers.layers.token_embedding import tables_stored_once
from keras_transformers.quiet import log, native_log_hidden
from keras_transformers.runtimes.runtime import DESCRIPTION_FILE
from keras_transformers.storage import versioned_json
from keras_transformers.tasks import Task, stored_description

CALIBRATION_EXAMPLES = 32


@dataclasses.dataclass(frozen=True)
class Draft:
    path: Path
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_last: bool = True


def litert_drafts(
    task: Task, folder: Path, options: ExportOptions, examples: Examples | None
) -> Iterator[Draft]:
    """The files that fit `options`, the most wanted first. `examples` show the activations."""

    def written(content: bytes, name: str) -> Path:
        path = folder / f"{name}.tflite"
        path.write_bytes(content)
        _attach_description(path, task, options)
        return path

    content = _converted(task, folder, options)
    if options.device == "npu":
        inputs = some_inputs(task, examples, CALIBRATION_EXAMPLES)
        log.info("Calibrating on %d examples.", len(inputs))
        ranges = activations.measure(written(content, "float"), inputs)
        for coarseness in COARSENESSES:
            integers, facts = in_integers(content, ranges, coarseness, task.float_layers)
            yield Draft(written(integers, str(coarseness)), facts, coarseness == COARSENESSES[-1])
        return

    if options.calibrates(task) and examples and task.static_layers and task.float_layers:
        inputs = some_inputs(task, examples, CALIBRATION_EXAMPLES)
        ranges = activations.measure(written(content, "float"), inputs, task.static_layers)
        if any(ranges.values()):
            integers = with_integer_layers(content, ranges, task.static_layers)
            path = written(with_int8_kernels(integers, task.float_layers), "calibrated")
            yield Draft(path, {"activations": "calibrated int8"}, is_last=False)
    if options.precision == "float16":
        content = with_float16_kernels(content, rounds_tables=options.device != "gpu")
    elif options.precision == "int8" and task.float_layers:
        content = with_int8_kernels(content, task.float_layers)
    path = written(content, "model")
    if options.device == "gpu":
        activations.check_fit_float16(
            activations.measure(path, some_inputs(task, examples, SAMPLES))
        )
    if options.precision != "int8":
        yield Draft(path)
        return
    # LiteRT's GPU refuses the second kind.
    yield Draft(path, {"activations": "int8"}, is_last=options.device == "gpu")
    yield Draft(written(with_float_activations(content), "widened"), {"activations": "float32"})


def _converted(task: Task, folder: Path, options: ExportOptions) -> bytes:
    precision, device = options.precision, options.device
    for_float16 = squares_kept_small() if device in (None, "gpu") else contextlib.nullcontext()
    with rank_kept(), tables_stored_once(precision), for_float16:
        signatures = task.litert_signatures(options.batch_size or 1, device)
    with tempfile.TemporaryDirectory(dir=folder) as saved, native_log_hidden():
        save_signatures(task.model, signatures, Path(saved))
        converter = tf.lite.TFLiteConverter.from_saved_model(saved)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if precision == "int8" and not (task.float_layers or device == "npu"):
            # Weights by channel, and activations quantised row by row as they arrive.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        try:
            return converter.convert()
        except ConverterError as error:
            raise UserError(_conversion_failure(str(error))) from error


def _attach_description(path: Path, task: Task, options: ExportOptions) -> None:
    """A zip archive at the end of the file is LiteRT's own way to attach files to a model."""
    description = {
        "precision": options.precision,
        "for": options.device,
        "task": stored_description(task),
    }
    with zipfile.ZipFile(path, "a") as attachments:
        attachments.writestr(DESCRIPTION_FILE, versioned_json("export", description))
        for name, content in task.files().items():
            attachments.writestr(name, content)


def _conversion_failure(log: str) -> str:
    operations = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", log)))
    if operations:
        return f"The model uses {listing(operations)}, for which LiteRT has no builtin op."
    return f"LiteRT's converter failed: {log[:1000]}"
