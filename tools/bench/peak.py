"""The most operations a second that a peer reaches in a large matrix product, by precision."""

import json
import timeit

import numpy as np
import onnx.parser
import onnxruntime
import torch
from contest import FLOATS

SIDE = 2048


def int8_product():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> product (uint8[n, n] a) => (int32[n, n] c) '
        "{ c = MatMulInteger(a, b) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((SIDE, SIDE), "int8"), "b"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs = {"a": np.ones((SIDE, SIDE), "uint8")}
    return lambda: session.run(None, inputs)


def float_product(dtype: torch.dtype):
    matrix = torch.randn(SIDE, SIDE).to(dtype).to_mkldnn()
    return lambda: torch.nn.functional.linear(matrix, matrix)


if __name__ == "__main__":
    products = {name: float_product(getattr(torch, name)) for name in FLOATS}
    products["int8"] = int8_product()
    seconds = {name: min(timeit.repeat(x, number=1, repeat=30)) for name, x in products.items()}
    print(json.dumps({name: 2 * SIDE**3 / each for name, each in seconds.items()}))
