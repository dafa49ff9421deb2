"""Edits the constants of a `.tflite`."""

import copy
import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

Op = schema.BuiltinOperator
FLOAT = schema.TensorType.FLOAT32
KERNELS = {Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED}
LARGEST_LEVEL = 127
# As in the converter: a smaller kernel saves nothing.
FEWEST_WEIGHTS = 1025


def is_constant(model: Any, tensor: Any) -> bool:
    return model.buffers[tensor.buffer].data is not None


def is_in_layers(graph: Any, op: Any, layers: str) -> bool:
    """`layers` is a regular expression for their paths, which name their outputs."""
    name = graph.tensors[op.outputs[0]].name.decode()
    # Keras 3.15 adds a number to each layer's name there.
    return any(re.search(layers, each) for each in (name, re.sub(r"_\d+/", "/", name)))


def quantization(scales: Any, zero: int = 0, axis: int = 0) -> Any:
    """With several `scales`, there is one for each index of `axis`."""
    steps: Any = schema.QuantizationParametersT()
    steps.scale = np.ravel(scales).astype("float32")
    steps.zeroPoint, steps.quantizedDimension = np.full(len(steps.scale), zero, "int64"), axis
    return steps


class Flatbuffer:
    """`model` has the generated classes, whose fields are all declared optional, hence `Any`."""

    def __init__(self, content: bytes) -> None:
        self.model: Any = flatbuffer_utils.read_model_from_bytearray(content)
        self._buffers: dict[bytes, int] = {}

    def code(self, op: Any) -> Any:
        return self.model.operatorCodes[op.opcodeIndex]

    def values(self, tensor: Any) -> np.ndarray | None:
        """A float32 constant's."""
        if tensor.type != FLOAT or not is_constant(self.model, tensor):
            return None
        return np.frombuffer(self.model.buffers[tensor.buffer].data, "float32").reshape(
            tensor.shape
        )

    def is_int8(self, tensor: Any) -> bool:
        return bool(tensor.type == schema.TensorType.INT8)

    def add_tensor(
        self, graph: Any, like: Any, dtype: str, steps: Any, values: np.ndarray | None = None
    ) -> int:
        """A new one, since equal constants are one tensor, which a float op may read too."""
        tensor = copy.copy(like)
        tensor.type, tensor.quantization = getattr(schema.TensorType, dtype.upper()), steps
        tensor.buffer = 0 if values is None else self._buffer(values.astype(dtype).tobytes())
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    def _buffer(self, data: bytes) -> int:
        """Signatures share their weights, and so must share what those become."""
        if data not in self._buffers:
            self._buffers[data] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            # Anything but an array is written a byte at a time.
            self.model.buffers[-1].data = np.frombuffer(data, "uint8")
        return self._buffers[data]

    def add_int8_kernel(self, graph: Any, index: int, axis: int = 0, finest: Any = 0.0) -> int:
        """Each channel on `axis` gets a scale of its own, of at least `finest`."""
        kernel = graph.tensors[index]
        rows = np.moveaxis(np.asarray(self.values(kernel)), axis, -1)
        largest = np.abs(rows).reshape(-1, rows.shape[-1]).max(axis=0)
        scales = np.maximum(np.maximum(largest, 1e-12) / LARGEST_LEVEL, finest).astype("float32")
        levels = np.moveaxis(np.round(rows / scales), -1, axis)
        return self.add_tensor(graph, kernel, "int8", quantization(scales, axis=axis), levels)

    def conversion(self, kind: int, source: int, result: int) -> Any:
        """A new QUANTIZE or DEQUANTIZE op."""
        codes = self.model.operatorCodes
        if kind not in [code.builtinCode for code in codes]:
            codes.append(schema.OperatorCodeT())
            codes[-1].builtinCode = codes[-1].deprecatedBuiltinCode = kind
            codes[-1].version = 3 if kind == Op.DEQUANTIZE else 2
        op: Any = schema.OperatorT()
        op.opcodeIndex = [code.builtinCode for code in codes].index(kind)
        op.inputs, op.outputs = [source], [result]
        return op

    def content(self) -> bytes:
        """The file, without the tensors and the constants that nothing reads any more."""
        kept = {each.buffer for each in self.model.metadata or ()}
        for number, graph in enumerate(self.model.subgraphs):
            self._drop_unused_tensors(number, graph)
            kept |= {tensor.buffer for tensor in graph.tensors}
        for index, buffer in enumerate(self.model.buffers):
            buffer.data = buffer.data if index in kept else None
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    def _drop_unused_tensors(self, number: int, graph: Any) -> None:
        holders = [graph, *graph.operators]
        used = sorted({at for each in holders for at in (*each.inputs, *each.outputs)} - {-1})
        moved = {old: new for new, old in enumerate(used)} | {-1: -1}
        graph.tensors = [graph.tensors[old] for old in used]
        for each in holders:
            each.inputs, each.outputs = (
                [moved[at] for at in x] for x in (each.inputs, each.outputs)
            )
        for signature in self.model.signatureDefs:
            if signature.subgraphIndex == number:
                for entry in (*signature.inputs, *signature.outputs):
                    entry.tensorIndex = moved[entry.tensorIndex]
