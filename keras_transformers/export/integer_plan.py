"""Decides, for each op of a float `.tflite`, between int8, int16 and float32."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_transformers.export.activations import Range
from keras_transformers.export.flatbuffer import FLOAT, KERNELS, Flatbuffer, Op, is_constant

# The largest step between an activation's levels, in its usual values. They are tried in turn.
COARSENESSES = (math.inf, 0.5, 0.1, 0.01)
WIDTHS = ("int8", "int16", "float32")
# Only masks get this large, and they leave no levels for the logits that they are added to.
MASKED = 1e4

PRODUCTS = {*KERNELS, Op.BATCH_MATMUL}
COMPUTING = {*PRODUCTS, Op.ADD, Op.SUB, Op.MUL, Op.MEAN, Op.CONCATENATION}
COMPUTING |= {Op.SOFTMAX, Op.LOGISTIC, Op.TANH, Op.GELU, Op.RELU, Op.RELU6}
# These only move values, which stay in the form that they arrive in.
MOVING = {Op.RESHAPE, Op.TRANSPOSE, Op.SQUEEZE, Op.EXPAND_DIMS, Op.STRIDED_SLICE, Op.SLICE}
MOVING |= {Op.PAD, Op.GATHER, Op.MAX_POOL_2D, Op.AVERAGE_POOL_2D, Op.RESIZE_BILINEAR}
# These read coordinates, angles and ranks, where a small error changes the result entirely.
EXACTING = {Op.FLOOR, Op.CAST, Op.SIN, Op.COS, Op.TOPK_V2, Op.LOG, Op.CUMSUM}


def plan(
    file: Flatbuffer,
    graph: Any,
    ranges: dict[int, Range],
    coarseness: float,
    float_layers: str | None,
) -> list[str]:
    """One of `WIDTHS` for each op: the narrowest whose steps are fine enough for all it touches.

    Unless any `coarseness` will do, the kernels of `float_layers` are not rounded either.
    """
    spared = re.compile(float_layers) if float_layers and coarseness < math.inf else None
    exact, widths = _exact_tensors(file, graph) | _variances(file, graph), []
    masked = _masked_tensors(file, graph)
    for op in graph.operators:
        kind = file.code(op).builtinCode
        touched = [*op.inputs, *op.outputs]
        is_masked = kind not in PRODUCTS and masked.intersection(touched)
        is_spared = spared and kind in KERNELS and spared.search(ranges[op.outputs[0]].name)
        needs_float = is_masked or is_spared or exact.intersection(op.inputs)
        if needs_float or not has_integer_form(file, graph, op):
            widths.append("float32")
        elif kind in MOVING:
            widths.append("int8")
        else:
            needs = [_width(ranges[at], coarseness) for at in touched if at in ranges]
            # A product's result is an exact tensor's source, and must not be coarse either.
            needs += ["int16"] * (coarseness < math.inf and op.outputs[0] in exact)
            is_exact = op.outputs[0] in exact and kind not in PRODUCTS
            widths.append("float32" if is_exact else max(needs, key=WIDTHS.index))
    return _without_islands(file, graph, widths)


def _width(seen: Range, coarseness: float) -> str:
    if not seen.largest < MASKED:
        return "float32"
    finest = coarseness * (seen.usual or 1.0)
    if (seen.high - seen.low) / 255 <= finest:
        return "int8"
    return "int16" if seen.largest / 32767 <= finest else "float32"


def has_integer_form(file: Flatbuffer, graph: Any, op: Any) -> bool:
    kind = file.code(op).builtinCode
    constants = [file.values(graph.tensors[at]) for at in op.inputs if at >= 0]
    return (
        kind in COMPUTING | MOVING
        and graph.tensors[op.outputs[0]].type == FLOAT
        and (kind not in KERNELS or all(each is not None for each in constants[1:]))
        and all(each is None or np.isfinite(each).all() for each in constants)
    )


def _exact_tensors(file: Flatbuffer, graph: Any) -> set[int]:
    """What leads from the last product to an output or to an exacting op."""
    exact = set(graph.outputs)
    for op in reversed(graph.operators):
        kind = file.code(op).builtinCode
        if kind in EXACTING or (kind not in PRODUCTS and exact.intersection(op.outputs)):
            exact |= _activations(file, graph, op.inputs)
    return exact


def _variances(file: Flatbuffer, graph: Any) -> set[int]:
    """A norm's squares, their mean and its root. Rounded to zero, they would give infinity."""
    found = set()
    for op in reversed(graph.operators):
        kind = file.code(op).builtinCode
        if kind == Op.RSQRT or (kind in (Op.ADD, Op.MEAN, Op.RESHAPE) and op.outputs[0] in found):
            found |= _activations(file, graph, [*op.inputs, *op.outputs])
    return found


def _masked_tensors(file: Flatbuffer, graph: Any) -> set[int]:
    """What a mask may reach. Their ranges do not tell, if no calibration input was padded."""
    masked: set[int] = set()
    for op in graph.operators:
        constants = (file.values(graph.tensors[at]) for at in op.inputs)
        if file.code(op).builtinCode not in (*PRODUCTS, Op.SOFTMAX) and (
            masked.intersection(op.inputs)
            or any(each is not None and np.abs(each).max(initial=0) >= MASKED for each in constants)
        ):
            masked.update(op.outputs)
    return masked


def _activations(file: Flatbuffer, graph: Any, indices: Iterable[int]) -> set[int]:
    floats = (at for at in indices if graph.tensors[at].type == FLOAT)
    return {at for at in floats if not is_constant(file.model, graph.tensors[at])}


def _without_islands(file: Flatbuffer, graph: Any, widths: list[str]) -> list[str]:
    """Integer ops that are joined to no product would cost two conversions and gain nothing."""
    own = {
        place: {*op.outputs, *op.inputs}
        for place, op in enumerate(graph.operators)
        if widths[place] != "float32"
    }
    made = {graph.operators[place].outputs[0] for place in own}
    joined = {at for at in own if file.code(graph.operators[at]).builtinCode in PRODUCTS}
    while True:
        reached = made & set().union(*(own[place] for place in joined))
        if not (more := {place for place in own.keys() - joined if own[place] & reached}):
            return [width if place in joined else "float32" for place, width in enumerate(widths)]
        joined |= more
