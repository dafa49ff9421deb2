"""A PyTorch network on ONNX Runtime and on OpenVINO, each tuned as its manual advises."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from contest import FASTEST_FLOAT

# Or OpenVINO and NNCF would report their use over the network.
os.environ |= {"CI": "true", "NNCF_CI": "1"}

type Network = Callable[[torch.Tensor], Sequence[np.ndarray]]


def write_onnx(network: torch.nn.Module, calibration: list[torch.Tensor], stem: Path) -> None:
    """Convolutions in static int8, but for the first; matrix products in dynamic int8."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter(calibration)

        def get_next(self) -> dict | None:
            pixels = next(self.batches, None)
            return None if pixels is None else {"pixels": pixels.numpy()}

    path, example = stem.with_suffix(".onnx"), (calibration[0],)
    options = {"input_names": ["pixels"], "dynamic_axes": {"pixels": {0: "batch"}}}
    torch.onnx.export(network, example, path, opset_version=17, dynamo=False, **options)
    if convolutions := [x.name for x in onnx.load(path).graph.node if x.op_type == "Conv"][1:]:
        quantization.quantize_static(
            *(path, path, Reader()),
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=convolutions,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )
    quantization.quantize_dynamic(
        *(path, path),
        op_types_to_quantize=["MatMul", "Gemm"],
        per_channel=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def on_onnx_runtime(stem: Path) -> Network:
    import onnxruntime

    session = onnxruntime.InferenceSession(stem.with_suffix(".onnx"))
    return lambda pixels: session.run(None, {"pixels": pixels.numpy()})


def write_openvino(network: torch.nn.Module, calibration: list[torch.Tensor], stem: Path) -> None:
    import nncf
    import openvino

    model = openvino.convert_model(network, example_input=calibration[0])
    if "int8" in stem.name:
        inputs = nncf.Dataset([each.numpy() for each in calibration])
        options = {"model_type": nncf.ModelType.TRANSFORMER}
        if stem.name.endswith("backbone"):
            options = {"ignored_scope": nncf.IgnoredScope(patterns=["^(?!.*backbone).*"])}
        model = nncf.quantize(model, inputs, subset_size=len(calibration), **options)
    openvino.save_model(model, stem.with_suffix(".xml"), compress_to_fp16=False)


def on_openvino(stem: Path) -> Network:
    """Each shape is compiled for, which is faster than a free one."""
    import openvino

    core, requests = openvino.Core(), {}
    precision = {"float32": "f32", "bfloat16": "bf16"}[FASTEST_FLOAT]
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    settings["INFERENCE_NUM_THREADS"] = len(os.sched_getaffinity(0))

    def run(pixels: torch.Tensor) -> Sequence[np.ndarray]:
        if pixels.shape not in requests:
            model = core.read_model(stem.with_suffix(".xml"))
            model.reshape([*pixels.shape])
            requests[pixels.shape] = core.compile_model(model, "CPU", settings)
        return requests[pixels.shape](pixels.numpy()).to_tuple()

    return run


ENGINES = {"ONNX": (write_onnx, on_onnx_runtime), "OpenVINO": (write_openvino, on_openvino)}
