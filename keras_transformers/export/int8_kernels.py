"""Stores a float `.tflite`'s kernels as int8, except those of the layers that cannot bear it.

The converter's own dynamic quantisation gives the same kind of file, but cannot leave a layer out.
"""

from keras_transformers.export.flatbuffer import (
    FEWEST_WEIGHTS,
    KERNELS,
    Flatbuffer,
    Op,
    is_in_layers,
)

# The versions of these ops that take float inputs with a kernel that is scaled by channel.
VERSIONS = {Op.CONV_2D: 5, Op.FULLY_CONNECTED: 12}


def with_int8_kernels(content: bytes, float_layers: str) -> bytes:
    """`float_layers` is a regular expression for the layers' paths."""
    file = Flatbuffer(content)
    for graph in file.model.subgraphs:
        for op in graph.operators:
            code = file.code(op)
            if code.builtinCode not in VERSIONS or is_in_layers(graph, op, float_layers):
                continue
            kernel = file.values(graph.tensors[op.inputs[1]])
            if kernel is not None and kernel.size >= FEWEST_WEIGHTS:
                op.inputs = [
                    op.inputs[0],
                    file.add_int8_kernel(graph, op.inputs[1]),
                    *op.inputs[2:],
                ]
                code.version = max(code.version, VERSIONS[code.builtinCode])
                if code.builtinCode == Op.FULLY_CONNECTED:
                    op.builtinOptions.asymmetricQuantizeInputs = True
    return file.content()


def with_float_activations(content: bytes) -> bytes:
    """The same int8 kernels, widened when the file is loaded, so that nothing else is rounded."""
    file = Flatbuffer(content)
    for graph in file.model.subgraphs:
        widenings = []
        for op in graph.operators:
            if file.code(op).builtinCode in KERNELS and file.is_int8(graph.tensors[op.inputs[1]]):
                widened = file.add_tensor(graph, graph.tensors[op.inputs[1]], "float32", None)
                widenings.append(file.conversion(Op.DEQUANTIZE, op.inputs[1], widened))
                op.inputs = [op.inputs[0], widened, *op.inputs[2:]]
        graph.operators = widenings + graph.operators
    return file.content()
