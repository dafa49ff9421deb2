"""Stands in for `tensorflow_model_server` on loopback, in any environment that has TensorFlow.

As the server does, it turns XLA off, loads each model of a config file into a v1 session, replays
its warm-up requests, and feeds and fetches by the signatures' tensor names. It does not join
requests into batches, but holds each to the rules of a batch and of REST's row format.
"""

import argparse
import base64
import concurrent.futures
import ctypes
import http.server
import json
import re
import sys
import urllib.parse
from pathlib import Path

import grpc
import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow_text  # noqa: F401  (the server links these ops)
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

MODELS = {}


class Model:
    def __init__(self, base_path):
        versions = [path for path in Path(base_path).iterdir() if path.name.isdecimal()]
        folder = max(versions, key=lambda path: int(path.name))
        self.session = tf.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.signatures = tf.saved_model.load(
                self.session, ["serve"], str(folder)
            ).signature_def
        for record in tf.io.tf_record_iterator(
            str(folder / "assets.extra/tf_serving_warmup_requests")
        ):
            self.answer(prediction_log_pb2.PredictionLog.FromString(record).predict_log.request)

    def run(self, name, inputs):
        signature = self.signatures[name or "serving_default"]
        if not isinstance(inputs, dict):
            inputs = dict(zip(signature.inputs, [inputs], strict=True))
        feeds = {each.name: inputs[key] for key, each in signature.inputs.items()}
        outputs = self.session.run({k: each.name for k, each in signature.outputs.items()}, feeds)
        (_,) = {len(values) for values in (*inputs.values(), *outputs.values())}
        return outputs

    def answer(self, request):
        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        outputs = self.run(request.model_spec.signature_name, inputs)
        return predict_pb2.PredictResponse(
            outputs={key: tf.make_tensor_proto(values) for key, values in outputs.items()}
        )


def to_json(name, value):
    if isinstance(value, np.ndarray):
        return [to_json(name, each) for each in value]
    if isinstance(value, bytes):
        return (
            {"b64": base64.b64encode(value).decode()} if name.endswith("_bytes") else value.decode()
        )
    return value.item()


class Rest(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"model_version_status": [{"state": "AVAILABLE"}]})

    def do_POST(self):
        request = json.loads(
            self.rfile.read(int(self.headers["Content-Length"])),
            object_hook=lambda x: base64.b64decode(x["b64"]) if [*x] == ["b64"] else x,
        )
        name = re.fullmatch(r"/v1/models/([^/:]+)(/versions/\d+)?:predict", self.path)[1]
        rows = request["instances"]
        inputs = (
            {k: [row[k] for row in rows] for k in rows[0]} if isinstance(rows[0], dict) else rows
        )
        try:
            outputs = MODELS[urllib.parse.unquote(name)].run(request.get("signature_name"), inputs)
        except tf.errors.OpError as error:
            return self.reply(400, {"error": error.message})
        answers = [{k: to_json(k, x[at]) for k, x in outputs.items()} for at in range(len(rows))]
        if len(outputs) == 1:
            answers = [value for answer in answers for value in answer.values()]
        self.reply(200, {"predictions": answers})

    def reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content, allow_nan=False).encode())


class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
    def Predict(self, request, context):
        return MODELS[request.model_spec.name].answer(request)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--port", "--rest_api_port", "--model_config_file"):
        parser.add_argument(flag)
    flags, _ = parser.parse_known_args()
    library = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")))
    library._ZN10tensorflow21DisableXlaCompilationEv()
    config = text_format.Parse(Path(flags.model_config_file).read_text(), ModelServerConfig())
    MODELS |= {entry.name: Model(entry.base_path) for entry in config.model_config_list.config}
    assert not {"keras_transformers", "ai_edge_litert"} & set(sys.modules)

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), server)
    server.add_insecure_port(f"127.0.0.1:{flags.port}")
    server.start()
    http.server.HTTPServer(("127.0.0.1", int(flags.rest_api_port)), Rest).serve_forever()
