"""What an export is asked to be."""

import dataclasses
from pathlib import Path
from typing import Self

from keras_transformers.errors import UserError, listing, suggestion
from keras_transformers.remote import RemotePath
from keras_transformers.tasks import Task

PRECISIONS = {"saved-model": ("float32", "bfloat16"), "litert": ("float32", "float16", "int8")}
DEVICES = ("cpu", "gpu", "npu")


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    """`Predictor.export` describes them."""

    format: str
    precision: str
    device: str | None = None
    batch_size: int | None = None
    xla: bool = False
    max_drop: float | None = None

    def calibrates(self, task: Task) -> bool:
        """Whether examples, if there are any, fix the ranges of some activations."""
        is_cpu_int8 = (self.device, self.precision) == ("cpu", "int8")
        return self.device == "npu" or bool(is_cpu_int8 and task.static_layers)

    @classmethod
    def chosen(
        cls,
        out: Path,
        format: str | None,
        precision: str | None,
        device: str | None,
        batch_size: int | None,
        xla: bool,
        max_drop: float | None,
        has_data: bool,
    ) -> Self:
        """With the defaults filled in, or an error if they do not go together."""
        format = format or ("litert" if out.suffix.lower() == ".tflite" else "saved-model")
        precision = precision or ("int8" if device == "npu" else "float32")
        if format not in PRECISIONS:
            raise UserError(f"There is no format {format!r}. {suggestion(format, PRECISIONS)}")
        if device not in (None, *DEVICES):
            raise UserError(f"There is no device {device!r}. {suggestion(str(device), DEVICES)}")
        is_litert = format == "litert"
        mistakes = {
            f"An export is checked on this machine. Write it here, then copy it to {out}.": (
                isinstance(out, RemotePath)
            ),
            "--for applies to a .tflite; a SavedModel runs on any server.": device
            and not is_litert,
            f"The {format} format takes the precisions {listing(PRECISIONS[format])}, "
            f"not {precision!r}.": precision not in PRECISIONS[format],
            "--xla applies to SavedModels only.": xla and is_litert,
            "--batch takes a positive number, for a .tflite; a SavedModel takes any batch.": (
                batch_size is not None and (batch_size < 1 or not is_litert)
            ),
            "--max-drop bounds the loss of score on --data, so it needs --data.": (
                max_drop is not None and not has_data
            ),
            "--for npu computes in integers, so its precision is int8.": (
                device == "npu" and precision != "int8"
            ),
            "--for npu needs --data, to learn the range of each activation.": (
                device == "npu" and not has_data
            ),
            "A SavedModel is a folder, and --out names a file.": (
                not is_litert and (out.suffix.lower() == ".tflite" or out.is_file())
            ),
        }
        for message, is_made in mistakes.items():
            if is_made:
                raise UserError(message)
        return cls(format, precision, device, batch_size, xla, max_drop)
