"""Stores a float `.tflite`'s kernels as int8, except those of the layers that cannot bear it.

The converter's own dynamic quantisation gives the same kind of file, but cannot leave a layer out.
"""

import copy
import functools
import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

LARGEST_LEVEL = 127
# As in the converter: a smaller kernel saves nothing.
FEWEST_WEIGHTS = 1025
DENSE, CONVOLUTION = schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.CONV_2D
# The versions of these ops that take float inputs with a kernel that is scaled by channel.
VERSIONS = {CONVOLUTION: 5, DENSE: 12}


def with_int8_kernels(content: bytes, float_layers: str) -> bytes:
    """`float_layers` is a regular expression for the layers' paths, which name their outputs."""
    # The generated classes declare every field optional, which none that is read here is.
    model: Any = flatbuffer_utils.read_model_from_bytearray(content)
    replaced = set()

    # Signatures share their buffers, and so must share what those become.
    @functools.cache
    def rounded(buffer: int, channels: int) -> tuple[int, schema.QuantizationParametersT]:
        rows = np.frombuffer(model.buffers[buffer].data, "float32").reshape(channels, -1)
        steps: Any = schema.QuantizationParametersT()
        steps.scale = np.maximum(np.abs(rows).max(axis=1), 1e-12) / LARGEST_LEVEL
        steps.zeroPoint = np.zeros(channels, "int64")
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.round(rows / steps.scale[:, None]).astype("int8").tobytes()
        replaced.add(buffer)
        return len(model.buffers) - 1, steps

    read = set()
    for graph in model.subgraphs:
        for op in graph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            name = graph.tensors[op.outputs[0]].name.decode()
            if code.builtinCode in VERSIONS and not re.search(float_layers, name):
                # A copy, since equal constants are one tensor, which a float op may read too.
                kernel = copy.copy(graph.tensors[op.inputs[1]])
                is_constant = model.buffers[kernel.buffer].data is not None
                if is_constant and np.prod(kernel.shape) >= FEWEST_WEIGHTS:
                    kernel.type = schema.TensorType.INT8
                    kernel.buffer, kernel.quantization = rounded(kernel.buffer, kernel.shape[0])
                    op.inputs = [op.inputs[0], len(graph.tensors), *op.inputs[2:]]
                    graph.tensors.append(kernel)
                    code.version = max(code.version, VERSIONS[code.builtinCode])
                    if code.builtinCode == DENSE:
                        op.builtinOptions.asymmetricQuantizeInputs = True
            read |= {graph.tensors[index].buffer for index in op.inputs if index >= 0}
    for buffer in replaced - read:
        model.buffers[buffer].data = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
