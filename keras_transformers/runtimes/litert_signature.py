"""One signature of a `.tflite`, and the buffers that it computes in."""

import functools
import math

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.tensor_buffer import TensorBuffer

from keras_transformers.tasks.task import Arrays


class BufferedSignature:
    """The `Signature` protocol describes it. Its memory is taken on first use."""

    def __init__(self, model: CompiledModel, name: str) -> None:
        self._model, self._name = model, name
        self._input_details = model.get_input_tensor_details(name)
        self.shapes = {key: tuple(each["shape"]) for key, each in self._input_details.items()}

    @functools.cached_property
    def _output_details(self) -> dict[str, dict]:
        return self._model.get_output_tensor_details(self._name)

    @functools.cached_property
    def _inputs(self) -> dict[str, TensorBuffer]:
        return {
            key: self._model.create_input_buffer_by_name(self._name, key) for key in self.shapes
        }

    @functools.cached_property
    def _outputs(self) -> dict[str, TensorBuffer]:
        return {
            # A cache that is its own output is updated in place, and never copied.
            key: self._inputs[key]
            if "cache" in key and key in self._inputs
            else self._model.create_output_buffer_by_name(self._name, key)
            for key in self._output_details
        }

    def __call__(self, inputs: Arrays) -> Arrays:
        self.start(inputs)
        self._model.run_by_name(self._name, self._inputs, self._outputs)
        return {key: _read(self._outputs[key], each) for key, each in self._output_details.items()}

    def start(self, state: Arrays) -> None:
        for key, details in self._input_details.items():
            self._inputs[key].write(zero_padded(state.get(key), details))

    def advance(self) -> None:
        inputs, outputs = self._inputs, self._outputs
        self._model.run_by_name(self._name, inputs, outputs)
        for key in outputs:
            inputs[key], outputs[key] = outputs[key], inputs[key]

    def __getitem__(self, name: str) -> np.ndarray:
        return _read(self._inputs[name], self._input_details[name])


def zero_padded(values: np.ndarray | None, details: dict) -> np.ndarray:
    if values is not None and values.shape == tuple(details["shape"]):
        return np.ascontiguousarray(values, details["dtype"])
    array = np.zeros(details["shape"], details["dtype"])
    if values is not None:
        array[tuple(map(slice, values.shape))] = values
    return array


def _read(buffer: TensorBuffer, details: dict) -> np.ndarray:
    shape = details["shape"]
    return buffer.read(math.prod(shape), np.dtype(details["dtype"]).type).reshape(shape)
