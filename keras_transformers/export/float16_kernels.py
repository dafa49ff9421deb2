"""Stores a float `.tflite`'s kernels as float16.

The converter would do so for every constant, and LiteRT's GPU miscomputes a select of such a one.
"""

from keras_transformers.export.flatbuffer import FEWEST_WEIGHTS, KERNELS, Flatbuffer, Op

# Which of an op's inputs holds its weights.
WEIGHTS_AT = dict.fromkeys(KERNELS, 1) | {Op.GATHER: 0}


def with_float16_kernels(content: bytes, rounds_tables: bool) -> bytes:
    """A GPU cannot look rows up in a float16 table. One that is a kernel too is stored once."""
    file = Flatbuffer(content)
    kept = {
        graph.tensors[op.inputs[0]].buffer
        for graph in file.model.subgraphs
        for op in graph.operators
        if file.code(op).builtinCode == Op.GATHER and not rounds_tables
    }
    for graph in file.model.subgraphs:
        widened, widenings = {}, []
        for op in graph.operators:
            if (at := WEIGHTS_AT.get(file.code(op).builtinCode)) is None:
                continue
            index, weights = op.inputs[at], graph.tensors[op.inputs[at]]
            values = file.values(weights)
            if values is None or values.size < FEWEST_WEIGHTS or weights.buffer in kept:
                continue
            if index not in widened:
                stored = file.add_tensor(graph, weights, "float16", None, values)
                widened[index] = file.add_tensor(graph, weights, "float32", None)
                widenings.append(file.conversion(Op.DEQUANTIZE, stored, widened[index]))
            op.inputs = [*op.inputs[:at], widened[index], *op.inputs[at + 1 :]]
        graph.operators = widenings + graph.operators
    return file.content()
