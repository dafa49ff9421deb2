"""Rewrites a float `.tflite` to compute in integers, as NPUs do. Inputs and outputs stay float.

The converter has one width for a whole file, and its int16 mode fails on a layer norm.
"""

import collections
import math
from typing import Any, NamedTuple

import numpy as np

from keras_transformers.export.activations import Range, Ranges
from keras_transformers.export.flatbuffer import (
    FLOAT,
    KERNELS,
    LARGEST_LEVEL,
    Flatbuffer,
    Op,
    is_in_layers,
    quantization,
)
from keras_transformers.export.integer_plan import MOVING, PRODUCTS, WIDTHS, has_integer_form, plan


class Form(NamedTuple):
    """A level stands for scale * (level - zero)."""

    dtype: str
    scale: float = 1.0
    zero: int = 0


AS_FLOAT = Form("float32")
# LiteRT's kernels fix these ops' outputs.
UNIT = {"int8": Form("int8", 1 / 256, -128), "int16": Form("int16", 1 / 32768)}
FIXED_OUTPUTS = {
    Op.SOFTMAX: UNIT,
    Op.LOGISTIC: UNIT,
    Op.TANH: {"int8": Form("int8", 1 / 128), "int16": UNIT["int16"]},
}


def in_integers(
    content: bytes, ranges: Ranges, coarseness: float, float_layers: str | None
) -> tuple[bytes, dict[str, Any]]:
    """The new file, and how much of it computes at each width."""
    file = Flatbuffer(content)
    ops: collections.Counter[str] = collections.Counter()
    products: collections.Counter[str] = collections.Counter()
    for number, graph in enumerate(file.model.subgraphs):
        widths = plan(file, graph, ranges[number], coarseness, float_layers)
        for op, width in zip(graph.operators, widths, strict=True):
            if file.code(op).builtinCode not in MOVING:
                ops[width] += 1
                products[width] += _multiplications(file, graph, op)
        _Rewriter(file, graph, ranges[number]).rewrite(widths)
    return file.content(), {
        "ops": {width: ops[width] for width in WIDTHS},
        "share_of_products": {x: products[x] / max(products.total(), 1) for x in WIDTHS},
    }


def with_integer_layers(content: bytes, ranges: Ranges, layers: str) -> bytes:
    """Only `layers` compute in int8, and so hand each other a quarter of the bytes."""
    file = Flatbuffer(content)
    for number, graph in enumerate(file.model.subgraphs):
        chosen = (
            is_in_layers(graph, op, layers) and has_integer_form(file, graph, op)
            for op in graph.operators
        )
        _Rewriter(file, graph, ranges[number]).rewrite(["int8" if x else "float32" for x in chosen])
    return file.content()


def _multiplications(file: Flatbuffer, graph: Any, op: Any) -> int:
    if (kind := file.code(op).builtinCode) not in PRODUCTS:
        return 0
    left, right, result = (
        [*map(int, graph.tensors[at].shape)] for at in (*op.inputs[:2], *op.outputs)
    )
    if kind in KERNELS:
        return math.prod(result[:-1]) * math.prod(right)
    return math.prod(result) * left[-2 if op.builtinOptions.adjX else -1]


def _form(low: float, high: float, dtype: str) -> Form:
    if dtype == "int16":
        return Form(dtype, max(-low, high, 1e-6) / 32767)
    scale = max(high - low, 1e-6) / 255
    return Form(dtype, scale, round(-128 - low / scale))


class _Rewriter:
    def __init__(self, file: Flatbuffer, graph: Any, ranges: dict[int, Range]) -> None:
        self._file, self._graph, self._ranges = file, graph, ranges
        self._ops: list[Any] = []
        # For each tensor of the float file: its index in each form, first the one it is made in.
        self._forms: dict[int, dict[Form, int]] = {}

    def rewrite(self, widths: list[str]) -> None:
        for op, width in zip(self._graph.operators, widths, strict=True):
            op.inputs, op.outputs = list(op.inputs), list(op.outputs)
            kind = self._file.code(op).builtinCode
            if kind == Op.GATHER and (table := self._whole_number_table(op.inputs[0])):
                op.inputs[0], form = table, Form("int8")
            elif width == "float32":
                op.inputs, form = [self._in(at, AS_FLOAT) for at in op.inputs], AS_FLOAT
            elif kind in MOVING:
                form = self._made_as(op.inputs[0])
                op.inputs[0] = self._in(op.inputs[0], form)
            else:
                form = self._compute(op, kind, width)
            if form != AS_FLOAT:
                made = self._add(op.outputs[0], form)
                self._forms[op.outputs[0]], op.outputs = {form: made}, [made]
            self._ops.append(op)
        for output in self._graph.outputs:
            self._in(output, AS_FLOAT)
        self._graph.operators = self._ops

    def _compute(self, op: Any, kind: int, width: str) -> Form:
        """Gives the op integer inputs, and returns the form of its output."""
        result = self._fitting(op.outputs[0], width)
        if kind in KERNELS:
            self._with_kernel(op, kind, self._natural(op.inputs[0], width))
        elif kind == Op.CONCATENATION:
            op.inputs = [self._in(at, result) for at in op.inputs]
        else:
            op.inputs = [self._in(at, self._natural(at, width)) for at in op.inputs]
        if kind in (Op.ADD, Op.SUB) and op.builtinOptions:
            op.builtinOptions.potScaleInt16 = False
        return FIXED_OUTPUTS[kind][width] if kind in FIXED_OUTPUTS else result

    def _with_kernel(self, op: Any, kind: int, form: Form) -> None:
        tensors, has_bias = self._graph.tensors, len(op.inputs) > 2 and op.inputs[2] >= 0
        bias = np.asarray(self._file.values(tensors[op.inputs[2]]) if has_bias else 0.0)
        # A channel with next to no weights would have too fine a scale for its bias to fit.
        finest = np.abs(bias) / (form.scale * 2**30)
        axis = 3 if kind == Op.DEPTHWISE_CONV_2D else 0
        op.inputs[0] = self._in(op.inputs[0], form)
        op.inputs[1] = self._file.add_int8_kernel(self._graph, op.inputs[1], axis, finest)
        if has_bias:
            scales = form.scale * tensors[op.inputs[1]].quantization.scale.astype("float64")
            dtype = "int64" if (kind, form.dtype) == (Op.DEPTHWISE_CONV_2D, "int16") else "int32"
            stored = dtype, quantization(scales), np.round(bias / scales)
            op.inputs[2] = self._file.add_tensor(self._graph, tensors[op.inputs[2]], *stored)

    def _whole_number_table(self, index: int) -> int | None:
        """An embedding's, whose rows were rounded beforehand."""
        tensor = self._graph.tensors[index]
        values = self._file.values(tensor)
        if values is None or np.abs(values).max() != LARGEST_LEVEL or (values % 1).any():
            return None
        return self._file.add_tensor(self._graph, tensor, "int8", quantization(1.0), values)

    def _made_as(self, index: int) -> Form:
        return next(iter(self._forms.get(index, [AS_FLOAT])))

    def _natural(self, index: int, width: str) -> Form:
        """The form of this width that takes no conversion, if there is one."""
        made = self._made_as(index)
        return made if made.dtype == width else self._fitting(index, width)

    def _fitting(self, index: int, width: str) -> Form:
        if index in self._ranges:
            return _form(self._ranges[index].low, self._ranges[index].high, width)
        if (values := self._file.values(self._graph.tensors[index])) is None:
            return AS_FLOAT
        return _form(float(values.min(initial=0)), float(values.max(initial=0)), width)

    def _in(self, index: int, form: Form) -> int:
        """The tensor in that form, converted by a new op if need be."""
        if index < 0 or self._graph.tensors[index].type != FLOAT:
            return index
        forms = self._forms.setdefault(index, {AS_FLOAT: index})
        if form in forms:
            return forms[form]
        values = self._file.values(self._graph.tensors[index])
        forms[form] = index if form == AS_FLOAT else self._add(index, form, values)
        if values is None:
            kind = Op.DEQUANTIZE if form == AS_FLOAT else Op.QUANTIZE
            self._ops.append(self._file.conversion(kind, forms[self._made_as(index)], forms[form]))
        return forms[form]

    def _add(self, like: int, form: Form, values: np.ndarray | None = None) -> int:
        if values is not None:
            limits = np.iinfo(form.dtype)
            values = np.clip(np.round(values / form.scale) + form.zero, limits.min, limits.max)
        steps = quantization(form.scale, form.zero)
        return self._file.add_tensor(
            self._graph, self._graph.tensors[like], form.dtype, steps, values
        )
