"""Runs a `.tflite` on some inputs, and records how large each activation gets."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools import flatbuffer_utils

from keras_transformers.errors import UserError
from keras_transformers.export.check import DisagreementError
from keras_transformers.export.flatbuffer import FLOAT, is_constant, is_in_layers
from keras_transformers.quiet import log
from keras_transformers.runtimes import LiteRTRuntime, serve_named
from keras_transformers.runtimes.litert_signature import zero_padded
from keras_transformers.runtimes.litert_workers import usable_cores
from keras_transformers.tasks.task import Arrays

LARGEST_FLOAT16 = float(np.finfo("float16").max)


@dataclasses.dataclass
class Range:
    """The true extremes, with zero between them: a moving average clips what matters most."""

    name: str
    low: float = 0.0
    high: float = 0.0
    _total: float = 0.0
    _count: int = 0

    def include(self, values: np.ndarray) -> None:
        self.low = min(self.low, float(values.min(initial=0)))
        self.high = max(self.high, float(values.max(initial=0)))
        # A prime step, which visits every channel.
        sample = values.ravel()[:: 1 if values.size < 2**14 else 37]
        self._total += float(np.abs(sample).sum())
        self._count += int(np.count_nonzero(sample))

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def usual(self) -> float:
        """The mean magnitude of the values that are not zero."""
        return self._total / max(self._count, 1)


type Ranges = dict[int, dict[int, Range]]
"""By the index of the subgraph, and of the tensor."""


class _Recorder:
    """A `Signature`, as far as files for accelerators need one."""

    def __init__(
        self, interpreter: Callable[[], Interpreter], name: str, graph: int, ranges: Ranges
    ) -> None:
        self._interpreter, self._name, self._graph, self._ranges = interpreter, name, graph, ranges
        self._details = interpreter().get_signature_runner(name).get_input_details()
        self.shapes = {key: tuple(each["shape"]) for key, each in self._details.items()}

    def __call__(self, inputs: Arrays) -> Arrays:
        padded = {key: zero_padded(inputs.get(key), each) for key, each in self._details.items()}
        outputs = self._interpreter().get_signature_runner(self._name)(**padded)
        for index, seen in self._ranges[self._graph].items():
            seen.include(self._interpreter().get_tensor(index, self._graph))
        return outputs


def measure(path: Path, inputs: Sequence[tuple[str, bytes]], layers: str | None = None) -> Ranges:
    """`inputs` are names and raw inputs. With `layers`, only what those touch is measured."""
    # The generated classes declare every field optional, which none that is read here is.
    model: Any = flatbuffer_utils.read_model(str(path))
    ranges: Ranges = {
        number: {
            index: Range(tensor.name.decode())
            for index in (range(len(graph.tensors)) if layers is None else _touched(graph, layers))
            if (tensor := graph.tensors[index]).type == FLOAT and not is_constant(model, tensor)
        }
        for number, graph in enumerate(model.subgraphs)
    }
    graphs = {each.signatureKey.decode(): each.subgraphIndex for each in model.signatureDefs}

    @functools.cache
    def interpreter() -> Interpreter:
        if layers is not None:
            return Interpreter(model_content=_giving(model, ranges), num_threads=usable_cores())
        return Interpreter(
            str(path),
            num_threads=usable_cores(),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )

    recorders: dict[str, Any] = {
        name: _Recorder(interpreter, name, at, ranges) for name, at in graphs.items()
    }
    runtime = LiteRTRuntime(path, recorders)
    for name, raw in inputs:
        if isinstance(error := serve_named(runtime, [name], [raw])[0], UserError):
            log.warning("Left out of the calibration: %s", error)
        if len(graphs) > 2 and layers is None:
            # It keeps every tensor of every signature that it has run: gigabytes, for a detector.
            interpreter.cache_clear()
    return ranges if layers is None else _pooled(ranges)


def _touched(graph: Any, layers: str) -> list[int]:
    ops = (op for op in graph.operators if is_in_layers(graph, op, layers))
    return [*dict.fromkeys(int(at) for op in ops for at in (*op.inputs, *op.outputs) if at >= 0)]


def _giving(model: Any, ranges: Ranges) -> bytes:
    """The file with the measured tensors among its outputs, which keeps them and no others."""
    for number, graph in enumerate(model.subgraphs):
        graph.outputs = [*dict.fromkeys([*map(int, graph.outputs), *ranges[number]])]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _pooled(ranges: Ranges) -> Ranges:
    """Signatures that differ only in size share their ranges, since no input may have used one."""
    for alike in zip(*(graph.values() for graph in ranges.values()), strict=True):
        low, high = min(each.low for each in alike), max(each.high for each in alike)
        for each in alike:
            each.low, each.high = low, high
    return ranges


def check_fit_float16(ranges: Ranges) -> None:
    seen = (each for graph in ranges.values() for each in graph.values())
    if (worst := max(seen, key=lambda each: each.largest)).largest > LARGEST_FLOAT16:
        raise DisagreementError(
            f"{worst.name.partition(';')[0]} reaches {worst.largest:.3g}, which overflows the "
            "float16 that a GPU computes in by default. Export it --for cpu."
        )
