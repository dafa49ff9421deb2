"""A checkpoint folder: its settings, and an account of which of its weights were used."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors

from keras_transformers.errors import UserError, listing
from keras_transformers.layers.base import weights_by_path
from keras_transformers.quiet import log
from keras_transformers.storage import read_bytes, read_json

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


class Checkpoint:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        self.config = read_json(folder / "config.json")
        self._used: set[str] = set()

    def setting(self, key: str, default: Any = None) -> Any:
        if key not in self.config and default is None:
            raise UserError(f"{self.name}: config.json has no {key!r}.")
        return self.config.get(key, default)

    def require(self, supported: dict[str, Any], config: dict[str, Any] | None = None) -> None:
        """Refuses any other value of these settings, in `config` or else in the checkpoint's."""
        for key, value in supported.items():
            if (stated := (config or self.config).get(key, value)) != value:
                raise UserError(f"{self.name} has {key} {stated!r}; only {value!r} is supported.")

    def activation(self, name: str) -> str:
        if name not in ACTIVATIONS:
            raise UserError(f"{self.name} has the unsupported activation {name!r}.")
        return ACTIVATIONS[name]

    def file(self, name: str) -> bytes:
        if not (self.folder / name).is_file():
            raise UserError(f"{self.name} has no {name}. Copy it from the model's tokenizer.")
        return read_bytes(self.folder / name)

    def labels(self, count: int) -> list[str]:
        listed = {str(at): name for at, name in enumerate(self.config.get("label_names") or ())}
        names = self.config.get("id2label") or listed
        return [names.get(str(index), f"LABEL_{index}") for index in range(count)]

    @functools.cached_property
    def _files(self) -> dict[str, Path]:
        """Each tensor's name -> the file that holds it."""
        # Shards are found by their own names: the index file could point outside the folder.
        paths = sorted(self.folder.glob("model.safetensors")) or sorted(
            self.folder.glob("model-*-of-*.safetensors")
        )
        if not paths:
            parts = "AutoImageProcessor, AutoModelForImageClassification"
            if "num_queries" in self.config:
                parts = "AutoImageProcessor, AutoModelForObjectDetection"
            elif self.config.get("is_encoder_decoder"):
                parts = "AutoTokenizer, AutoModelForSeq2SeqLM"
            raise UserError(
                f"{self.name} has no model.safetensors. Pickled weights, such as "
                "pytorch_model.bin, can run code and are never read. If you trust them, convert "
                "them where transformers and PyTorch are installed, and load that folder:\n"
                f"  from transformers import {parts}\n"
                f"  for part in ({parts}):\n"
                f"      part.from_pretrained({self.name!r}).save_pretrained('converted')"
            )
        files = {}
        for path in paths:
            try:
                opened = safetensors.safe_open(path, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise UserError(f"{path} is damaged or incomplete: {error}") from error
            files.update(dict.fromkeys(opened.keys(), path))
        return files

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self:
            raise UserError(f"{self.name} lacks the weight {key}, which its config.json implies.")
        self._used.add(key)
        # An open file would keep a second copy of all that was read from it in memory.
        with safetensors.safe_open(self._files[key], "numpy") as opened:
            return opened.get_tensor(key).astype("float32", copy=False)

    def ignore(self, *keys: str) -> None:
        """Marks weights that are rightly not used."""
        self._used.update(keys)

    def module(self, ours: str, theirs: str, has_bias: bool = True) -> dict[str, np.ndarray]:
        """A PyTorch norm, linear layer or convolution, in Keras's layout and under our paths."""
        weight = self[f"{theirs}.weight"]
        bias = self[f"{theirs}.bias"] if has_bias else np.zeros(len(weight), "float32")
        if weight.ndim == 1:
            return {f"{ours}/scale": weight, f"{ours}/bias": bias}
        kernel = weight.T if weight.ndim == 2 else weight.transpose(2, 3, 1, 0)
        return {f"{ours}/kernel": kernel, f"{ours}/bias": bias}

    def assign(
        self, model: keras.Model, values: dict[str, np.ndarray], without: tuple[str, ...] = ()
    ) -> None:
        """Moves `values` into the weights that `weights_by_path` gives, which are keyed alike."""
        for path, weight in weights_by_path(model, without).items():
            if path not in values:
                raise UserError(f"{self.name} has no weight for {path}, which the model needs.")
            if values[path].shape != tuple(weight.shape):
                raise UserError(
                    f"{self.name}: config.json implies the shape {tuple(weight.shape)} for {path}, "
                    f"and the weights have {values[path].shape}."
                )
            weight.assign(_row_major(values.pop(path)))

    def report_unused(self) -> None:
        if unused := sorted(set(self._files) - self._used):
            log.warning("%s: %d weight(s) not used: %s", self.name, len(unused), listing(unused))


def _row_major(array: np.ndarray) -> Any:
    """TensorFlow transposes several times as fast as NumPy."""
    order = np.argsort([-stride for stride in array.strides], kind="stable")
    return keras.ops.transpose(array.transpose(order), np.argsort(order).tolist())
