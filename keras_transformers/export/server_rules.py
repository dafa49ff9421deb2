"""What a stock `tensorflow_model_server` needs of a SavedModel, and its warm-up requests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from keras_transformers.errors import UserError, listing
from keras_transformers.runtimes.saved_model import SERVING_SIGNATURE
from keras_transformers.tasks import Task

WARM_UP_PATH = Path("assets.extra", "tf_serving_warmup_requests")
# The kernels for one input, and those for a batch of unlike ones.
WARM_UP_BATCHES = (1, 2)


def write_warm_up(task: Task, folder: Path, name: str) -> None:
    with tf.io.TFRecordWriter(str(folder / WARM_UP_PATH)) as records:
        for count in WARM_UP_BATCHES:
            entry = PredictionLog()
            request = entry.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, SERVING_SIGNATURE
            raw = tf.make_tensor_proto(task.sample_inputs(count), tf.string)
            request.inputs[task.input_name].CopyFrom(raw)
            records.write(entry.SerializeToString())


def check_needs_no_xla(folder: Path) -> None:
    """The server has XLA off. It would load such a model, and then fail every request."""
    (graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    if parts := sorted(set(_compiled_parts(graph.graph_def.library.function))):
        raise UserError(
            f"Nothing was written: {listing(parts, 3)} in the model need XLA, which a stock model "
            "server has off. Pass --xla, and start the server with XLA enabled."
        )


def _compiled_parts(functions: Any) -> Iterator[str]:
    for function in functions:
        if function.attr["_XlaMustCompile"].b:
            yield function.signature.name.removeprefix("__inference_").rstrip("_0123456789")
        yield from (node.op for node in function.node_def if node.op.startswith("Xla"))
