"""A PyTorch model on OpenVINO, in bfloat16 and in NNCF's int8."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

# Or both libraries would report their use over the network.
os.environ |= {"CI": "true", "NNCF_CI": "1"}
import openvino


def write(model: torch.nn.Module, calibration: Sequence[torch.Tensor], folder: Path) -> None:
    import nncf

    converted = openvino.convert_model(model.eval(), example_input=calibration[0])
    openvino.save_model(converted, folder / "bfloat16.xml", compress_to_fp16=False)
    quantised = nncf.quantize(
        converted,
        nncf.Dataset([each.numpy() for each in calibration]),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(calibration),
    )
    openvino.save_model(quantised, folder / "int8.xml", compress_to_fp16=False)


def compiled(contestant: str, folder: Path) -> Callable[[torch.Tensor], np.ndarray]:
    """It gives the first output. Each shape is compiled for, which is faster than a free one."""
    core, requests = openvino.Core(), {}
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "bf16"}
    settings["INFERENCE_NUM_THREADS"] = len(os.sched_getaffinity(0))

    def run(pixels: torch.Tensor) -> np.ndarray:
        if pixels.shape not in requests:
            model = core.read_model(folder / f"{contestant.split()[-1]}.xml")
            model.reshape([*pixels.shape])
            requests[pixels.shape] = core.compile_model(model, "CPU", settings)
        return requests[pixels.shape](pixels.numpy())[0]

    return run
