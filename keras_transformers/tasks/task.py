"""What the trainer, the runtimes, the exporters and the command line may ask of any task."""

import abc
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_transformers.data.class_names import LabelMap
from keras_transformers.data.data_set import DataSet, Examples
from keras_transformers.data.inputs import Input
from keras_transformers.data.plans import PlannedBatches
from keras_transformers.errors import UserError, listing
from keras_transformers.schema import Settings

type Tensors = dict[str, tf.Tensor]
type Arrays = dict[str, np.ndarray]

LITERT_SIGNATURE = "serving_default"


class Metric(Protocol):
    def update(self, targets: Any, served: Arrays) -> None: ...

    def result(self) -> dict[str, Any]:
        """Scores, and any text that says how they were computed."""


class Signature(Protocol):
    """One signature of a `.tflite`."""

    shapes: dict[str, tuple[int, ...]]
    """Those of its inputs."""

    def __call__(self, inputs: Arrays) -> Arrays: ...

    def start(self, state: Arrays) -> None:
        """Sets the inputs. What `state` lacks, whole or at its ends, is zero."""

    def __getitem__(self, name: str) -> np.ndarray:
        """An input as it stands."""

    def advance(self) -> None:
        """Runs once, and replaces each input with the output of the same name."""


type Signatures = Mapping[str, Signature]


class Chunk(NamedTuple):
    """Some rows of a batch, and the batch size of the signatures that are to take them."""

    rows: np.ndarray
    size: int


def in_chunks(rows: np.ndarray, size: int) -> list[Chunk]:
    return [Chunk(rows[start : start + size], size) for start in range(0, len(rows), size)]


class Stages(NamedTuple):
    """A task's three stages, as a runtime runs them."""

    preprocess: Callable[[tf.Tensor], Tensors]
    network: Callable[[Tensors], Any]
    postprocess: Callable[[Any], Tensors]


class Task(abc.ABC):
    """Serving is `serve`, which is made of three stages, in TensorFlow ops throughout.

    Attributes:
        kind: The task's name in recipes and stored files.
        input_name: The name of the SavedModel's string input.
        main_score: The score that picks the best checkpoint. Higher is better.
        default_max_drop: The most that an export may lower that score.
        settings_type: The schema of a recipe's `data` section.
        read_ahead: How many inputs `serving_batches` gets to arrange at a time.
        keeps_lines_aligned: Whether a bad input still has its line in the command line's output.
        float_layers: A regular expression for the paths of the layers that int8 would spoil.
        static_layers: One for those whose activations a CPU keeps in int8, once calibrated.
        model: None when the network lives in an export.
    """

    kind: ClassVar[str]
    input_name: ClassVar[str]
    main_score: ClassVar[str]
    default_max_drop: ClassVar[float] = 0.01
    settings_type: ClassVar[type[Settings]]
    read_ahead: ClassVar[int] = 8
    keeps_lines_aligned: ClassVar[bool] = False
    float_layers: ClassVar[str | None] = None
    static_layers: ClassVar[str | None] = None

    def __init__(self, model: keras.Model | None) -> None:
        if keras.backend.backend() != "tensorflow":
            raise UserError(
                f"Tasks need Keras's TensorFlow backend, not {keras.backend.backend()}. "
                "Set KERAS_BACKEND=tensorflow."
            )
        self.model: keras.Model = model

    def _with(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def configured(self, **options: Any) -> Self:
        """The same model with options that only some tasks have, such as a beam size."""
        if options:
            raise UserError(f"{self.kind.capitalize()} has no option {listing(list(options))}.")
        return self

    def with_ensemble(self, others: Mapping[str, Task]) -> Self:
        """A task whose model pools this one and `others`, which are keyed by name."""
        raise UserError(f"{self.kind.capitalize()} has no ensembles.")

    # Storage

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Everything but the model, as JSON, with the task's `kind`."""

    def files(self) -> dict[str, bytes]:
        """What is stored beside the description, such as a vocabulary, by file name."""
        return {}

    def identity(self) -> object:
        """Equal for two tasks that differ at most in their networks."""
        return self.describe(), self.files()

    def resources(self) -> list[Any]:
        """The TensorFlow objects, beyond the model's, that a SavedModel must hold."""
        return []

    @classmethod
    @abc.abstractmethod
    def from_description(
        cls,
        description: dict[str, Any],
        files: dict[str, bytes],
        source: object,
        model: keras.Model | None,
    ) -> Self: ...

    # Serving

    @property
    @abc.abstractmethod
    def unreadable(self) -> str:
        """What is wrong with a raw input that `preprocess` fails on."""

    def check_can_predict(self) -> None:  # noqa: B027
        """Raises `UserError` for a model that has to be trained first."""

    def check_compiles(self) -> None:  # noqa: B027
        """Raises `UserError` if XLA cannot compile `network`."""

    @abc.abstractmethod
    def input_specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        """What `preprocess` gives and `network` takes."""

    def fixed_specs(self) -> dict[str, tf.TensorSpec]:
        """`input_specs` for any batch, with other axes of a fixed length that holds any input."""
        return self.input_specs(None)

    def serve(self, raw: tf.Tensor, stages: Stages) -> Tensors:
        """Strings, (batch,) -> what is served."""
        return stages.postprocess(stages.network(stages.preprocess(raw)))

    @abc.abstractmethod
    def preprocess(self, raw: tf.Tensor) -> Tensors:
        """Strings, (batch,) -> the network's inputs."""

    @abc.abstractmethod
    def network(self, inputs: Tensors) -> Tensors:
        """Runs the model, and gives no half floats. This part alone goes into a `.tflite`."""

    def compiled_network(self) -> Callable[[Tensors], Tensors]:
        """`network`, under XLA where that is faster."""
        return tf.function(lambda inputs: self.network(inputs), jit_compile=True)

    @abc.abstractmethod
    def postprocess(self, outputs: Tensors) -> Tensors:
        """The network's outputs -> what is served, each with a batch axis."""

    def litert_signatures(self, batch_size: int, device: str | None) -> dict[str, Any]:
        """The network as concrete functions of static shapes, by name, that `device` can run."""
        network = tf.function(lambda inputs: self.network(inputs))
        return {LITERT_SIGNATURE: network.get_concrete_function(self.input_specs(batch_size))}

    def litert_chunks(self, signatures: Signatures, inputs: Arrays) -> list[Chunk]:
        """A batch of any size, cut up for `run_litert`."""
        shape = next(iter(next(iter(signatures.values())).shapes.values()))
        return in_chunks(np.arange(len(next(iter(inputs.values())))), shape[0])

    def run_litert(self, signatures: Signatures, inputs: Arrays) -> Arrays:
        """What `network` gives, from those signatures, for a batch of their size."""
        return signatures[LITERT_SIGNATURE](inputs)

    def litert_takes(self, other: Self) -> bool:
        """Whether this task's signatures also serve `other`, which came from `configured`."""
        return other.describe() == self.describe()

    def at_size(self, size: tuple[int, int]) -> Self:
        """The same model, fed images of another size."""
        raise UserError(f"An image size does not apply to {self.kind}.")

    @abc.abstractmethod
    def inputs(self, inputs: Any) -> Iterable[Input]:
        """What a user passed to `predict`, one entry for each result."""

    def command_line_inputs(self, names: Sequence[str], texts: Sequence[str]) -> list[Any]:
        """The command's INPUT arguments and its --text values, as `inputs` takes them."""
        if texts:
            raise UserError(f"--text does not apply to {self.kind}.")
        return list(names)

    def serving_batches(self, raw: Sequence[bytes]) -> Iterable[list[int]]:
        """The indices of the inputs that are served together."""
        return [list(range(len(raw)))]

    def litert_batches(self, raw: Sequence[bytes]) -> Iterable[list[int]]:
        """The same for a `.tflite`, where `litert_chunks` divides each batch further."""
        return self.serving_batches(raw)

    @abc.abstractmethod
    def sample_inputs(self, count: int) -> list[bytes]:
        """Made-up raw inputs, the same each time."""

    @abc.abstractmethod
    def result(
        self, name: str, raw: bytes, served: Arrays, threshold: float | None
    ) -> dict[str, Any]:
        """One example's served outputs -> its line of `predict --json`."""

    @abc.abstractmethod
    def format_result(self, result: dict[str, Any]) -> str:
        """A result as one line for a person."""

    def format_target(self, target: Any) -> str | None:
        """An aligned example's target as one line for a person, if it fits on one."""
        return None

    def picture(self, result: dict[str, Any], raw: bytes) -> Image.Image | None:
        """The input with its result drawn on it, if it is an image."""
        return None

    def write_result(self, result: dict[str, Any], raw: bytes, stem: Path) -> dict[str, Any]:
        """Writes a result's files at `stem` plus suffixes of its own, and adds their paths."""
        raise UserError(f"--out does not apply to {self.kind}, whose results are printed.")

    @abc.abstractmethod
    def disagreement(self, inputs: Tensors, outputs: Arrays) -> float:
        """How far an export's `outputs` are from this model's. 1 is as good as unrelated."""

    def served_gaps(self, expected: Arrays, found: Arrays) -> dict[str, float]:
        """How far each served number is from the expected one in its place.

        Rounding may swap the entries of a ranking that are tied, so labels are not compared.
        """
        return {
            name: float(np.abs(x - found[name]).max() / np.abs(x).max(initial=1))
            for name, x in expected.items()
            if x.dtype.kind == "f"
        }

    # Data and training

    @classmethod
    @abc.abstractmethod
    def open_data(cls, data: Path, settings: Any) -> DataSet:
        """A data set as it is on disk, read as a recipe's `data` section says."""

    def open(self, data: Path) -> DataSet:
        """The same, read as this model needs it."""
        return self.open_data(data, self.completed(self.settings_type()))

    def completed(self, settings: Any) -> Any:
        """A recipe's `data` section, with what it leaves open taken from this starting model."""
        return settings

    def following(self, settings: Any) -> Self:
        """This task, with those of the section's values that need no other model."""
        return self

    @abc.abstractmethod
    def align(self, examples: Any, label_map: LabelMap | None = None) -> Examples:
        """The examples with their targets in the model's terms."""

    @classmethod
    @abc.abstractmethod
    def from_preset(
        cls, preset: str, options: dict[str, Any], examples: Any, settings: Any
    ) -> Self:
        """A new model to train on `examples`. `options` are its constructor arguments."""

    @classmethod
    def on_backbone(
        cls,
        backbone: Task | None,
        preset: str,
        options: dict[str, Any],
        examples: Any,
        settings: Any,
    ) -> Self:
        """As `from_preset`, around the trained model of another task."""
        raise UserError(f"model.backbone does not apply to {cls.kind}.")

    @abc.abstractmethod
    def for_fine_tuning(self, options: dict[str, Any], examples: Any, settings: Any) -> Self:
        """A task with these weights, changed as far as `examples` and `settings` need."""

    @abc.abstractmethod
    def training_batches(
        self, examples: Any, batch_size: int, settings: Any, seed: int
    ) -> PlannedBatches:
        """Shuffled (model input, targets)."""

    @abc.abstractmethod
    def validation_batches(self, examples: Any, batch_size: int) -> tf.data.Dataset:
        """One pass of (model input, targets)."""

    def validation_cost(self, examples: Any) -> float:
        """Roughly, the time to validate on one of `examples` over that to train on it."""
        return 1 / 3

    @abc.abstractmethod
    def as_inputs(self, model_input: Any) -> Tensors:
        """The first part of a batch, named as `forward` takes it."""

    @abc.abstractmethod
    def forward(self, inputs: Tensors, training: bool = False) -> Tensors:
        """What the loss is computed from, in float32."""

    def validation_outputs(self, inputs: Tensors) -> Tensors:
        """What both the loss and `postprocess` need."""
        return self.forward(inputs)

    @abc.abstractmethod
    def loss_counts(self, targets: Any) -> Tensors:
        """For each loss term, what it is averaged over. The trainer adds these up over replicas."""

    @abc.abstractmethod
    def loss_sums(self, targets: Any, outputs: Tensors, settings: Any) -> Tensors:
        """For each loss term, its weighted sum over the batch."""

    @abc.abstractmethod
    def metric(self) -> Metric: ...

    def validation_metric(self) -> Metric:
        """One whose result has scores by class, if the task has classes."""
        return self.metric()
