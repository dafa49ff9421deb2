"""What the trainer, the runtimes, the exporters and the command line may ask of any task."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_transformers.data.class_names import LabelMap
from keras_transformers.data.image_inputs import Input
from keras_transformers.errors import UserError
from keras_transformers.schema import Settings

Tensors: TypeAlias = dict[str, tf.Tensor]
Arrays: TypeAlias = dict[str, np.ndarray]


class Examples(Protocol):
    """One split of a data set."""

    def __len__(self) -> int: ...

    def example_names(self) -> list[str]: ...

    def only(self, names: Sequence[str]) -> Self: ...

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]: ...

    def stream(self, shuffle_seed: int | None = None) -> tf.data.Dataset:
        """One pass over (name, raw input, target)."""


class Metric(Protocol):
    def update(self, targets: Any, served: Arrays) -> None: ...

    def result(self) -> dict[str, float]: ...


class Task(abc.ABC):
    """Serving is `postprocess(network(preprocess(raw)))`, in TensorFlow ops throughout.

    Attributes:
        kind: The task's name in recipes and stored files.
        input_name: The name of the SavedModel's string input.
        main_score: The score that picks the best checkpoint. Higher is better.
        unreadable: What is wrong with a raw input that `preprocess` fails on.
        settings_type: The schema of a recipe's `data` section.
        model: None when the network lives in an export.
    """

    kind: ClassVar[str]
    input_name: ClassVar[str]
    main_score: ClassVar[str]
    unreadable: ClassVar[str]
    settings_type: ClassVar[type[Settings]]

    def __init__(self, model: keras.Model | None) -> None:
        if keras.backend.backend() != "tensorflow":
            raise UserError(
                f"Tasks need Keras's TensorFlow backend, not {keras.backend.backend()}. "
                "Set KERAS_BACKEND=tensorflow."
            )
        self.model: keras.Model = model

    # Storage

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Everything but the model, as JSON, with the task's `kind`."""

    @classmethod
    @abc.abstractmethod
    def from_description(
        cls, description: dict[str, Any], source: object, model: keras.Model | None
    ) -> Self: ...

    # Serving

    @abc.abstractmethod
    def check_can_predict(self) -> None:
        """Raises `UserError` for a model that has to be trained first."""

    @abc.abstractmethod
    def input_specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        """What `preprocess` gives and `network` takes."""

    @abc.abstractmethod
    def preprocess(self, raw: tf.Tensor) -> Tensors:
        """Strings, (batch,) -> the network's inputs."""

    @abc.abstractmethod
    def network(self, inputs: Tensors, training: bool = False) -> Tensors:
        """Runs the model; the outputs are float32. This part alone goes into a `.tflite`."""

    @abc.abstractmethod
    def postprocess(self, outputs: Tensors) -> Tensors:
        """The network's outputs -> what is served, each with a batch axis."""

    @abc.abstractmethod
    def at_size(self, size: tuple[int, int]) -> Self:
        """The same model, fed inputs of another size."""

    @abc.abstractmethod
    def inputs(self, inputs: Any) -> list[Input]:
        """What a user passed to `predict`, one entry for each result."""

    @abc.abstractmethod
    def sample_inputs(self, count: int) -> list[bytes]:
        """Made-up raw inputs, the same each time."""

    @abc.abstractmethod
    def result(self, served: Arrays, threshold: float | None) -> dict[str, Any]:
        """One example's served outputs -> its line of `predict --json`."""

    @abc.abstractmethod
    def format_result(self, result: dict[str, Any]) -> str:
        """A result as one line for a person."""

    @abc.abstractmethod
    def disagreement(self, reference: Arrays, outputs: Arrays) -> float:
        """How far a network's outputs are from the reference's, as a share of their range."""

    # Data and training

    @classmethod
    @abc.abstractmethod
    def splits(cls, data: Path) -> list[str]: ...

    @classmethod
    @abc.abstractmethod
    def read(cls, data: Path, split: str | None) -> Examples:
        """A split as it is on disk. None means the split to evaluate on."""

    @abc.abstractmethod
    def align(self, examples: Any, label_map: LabelMap | None = None) -> Examples:
        """The examples with their targets in the model's terms."""

    @classmethod
    @abc.abstractmethod
    def from_preset(
        cls, preset: str, options: dict[str, Any], examples: Any, settings: Any
    ) -> Self:
        """A new model to train on `examples`. `options` are its constructor arguments."""

    @abc.abstractmethod
    def for_fine_tuning(self, options: dict[str, Any], examples: Any, settings: Any) -> Self:
        """A task with these weights, changed as far as `examples` and `settings` need."""

    @abc.abstractmethod
    def batches(
        self, examples: Any, batch_size: int, settings: Any, seed: int | None, repeat: bool = False
    ) -> tf.data.Dataset:
        """(model input, targets). With a seed, they are shuffled and augmented for training."""

    @abc.abstractmethod
    def as_inputs(self, model_input: Any) -> Tensors:
        """The first part of a batch, named as `network` takes it."""

    @abc.abstractmethod
    def loss_counts(self, targets: Any) -> Tensors:
        """For each loss term, what it is averaged over. The trainer adds these up over replicas."""

    @abc.abstractmethod
    def loss_sums(self, targets: Any, outputs: Tensors, settings: Any) -> Tensors:
        """For each loss term, its weighted sum over the batch."""

    @abc.abstractmethod
    def metric(self) -> Metric: ...
