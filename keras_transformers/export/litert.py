"""Writes a `.tflite` of builtin ops with static shapes."""

import re
import tempfile
import zipfile
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from keras_transformers.errors import UserError, listing
from keras_transformers.export.int8_kernels import with_int8_kernels
from keras_transformers.export.saved_model import save_signatures
from keras_transformers.layers.rows import rank_kept
from keras_transformers.layers.token_embedding import tables_stored_once
from keras_transformers.quiet import native_log_hidden
from keras_transformers.runtimes.runtime import DESCRIPTION_FILE
from keras_transformers.storage import versioned_json
from keras_transformers.tasks import Task, stored_description


def write_litert(task: Task, path: Path, precision: str, batch_size: int) -> None:
    with rank_kept(), tables_stored_once(precision):
        signatures = task.litert_signatures(batch_size)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, native_log_hidden():
        save_signatures(task.model, signatures, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        float_layers = task.float_layers if precision == "int8" else None
        if precision != "float32" and not float_layers:
            # For int8: weights by channel, and activations quantised row by row as they arrive.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if precision == "float16":
            converter.target_spec.supported_types = [tf.float16]
        try:
            content = converter.convert()
        except ConverterError as error:
            raise UserError(_conversion_failure(str(error))) from error
    path.write_bytes(with_int8_kernels(content, float_layers) if float_layers else content)

    # A zip archive at the end of the file is LiteRT's own way to attach files to a model.
    description = {"precision": precision, "task": stored_description(task)}
    with zipfile.ZipFile(path, "a") as attachments:
        attachments.writestr(DESCRIPTION_FILE, versioned_json("export", description))
        for name, content in task.files().items():
            attachments.writestr(name, content)


def _conversion_failure(log: str) -> str:
    operations = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", log)))
    if operations:
        return f"The model uses {listing(operations)}, for which LiteRT has no builtin op."
    return f"LiteRT's converter failed: {log[:1000]}"
