"""Runs an export with LiteRT's GPU accelerator as the only one, on any Vulkan driver."""

import functools
from pathlib import Path

from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import Options

from keras_transformers.runtimes import LiteRTRuntime
from keras_transformers.runtimes.litert_signature import BufferedSignature

# A buffer that outlives its environment crashes the process.
_environment = functools.cache(Environment.create)


def on_gpu(path: Path, enforce_f32: bool) -> LiteRTRuntime:
    """Raises unless the accelerator takes every op. Its default is to compute in float16."""
    options = Options(
        hardware_accelerators=HardwareAccelerator.GPU,
        gpu_options=GpuOptions(enforce_f32=enforce_f32),
    )
    model = CompiledModel.from_file(str(path), environment=_environment(), options=options)
    assert model.is_fully_accelerated()
    names = model.get_signature_list()
    return LiteRTRuntime(path, {name: BufferedSignature(model, name) for name in names})
