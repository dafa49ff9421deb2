"""Chooses the format and the destination, writes, checks, and only then moves into place."""

from pathlib import Path
from typing import Any

from keras_transformers.errors import UserError, listing, suggestion
from keras_transformers.export.check import check_export
from keras_transformers.export.litert import write_litert
from keras_transformers.export.saved_model import write_saved_model
from keras_transformers.runtimes import KerasRuntime, LiteRTRuntime, Runtime, SavedModelRuntime
from keras_transformers.runtimes.precision import computing_in
from keras_transformers.runtimes.saved_model import version_folders
from keras_transformers.storage import staged
from keras_transformers.tasks.task import Examples, Task

PRECISIONS = {"saved-model": ("float32", "bfloat16"), "litert": ("float32", "float16", "int8")}


def export(
    task: Task,
    out: Path,
    format: str | None,
    precision: str,
    examples: Examples | None,
    max_drop: float | None,
    batch_size: int | None,
    xla: bool,
) -> dict[str, Any]:
    """`Predictor.export` describes the arguments."""
    format = format or ("litert" if out.suffix.lower() == ".tflite" else "saved-model")
    _check_options(format, precision, batch_size, xla)
    if xla:
        task.check_compiles()
    if max_drop is not None and examples is None:
        raise UserError("--max-drop bounds the loss of score on --data, so it needs --data.")
    destination = _litert_path(out) if format == "litert" else _next_version(out)

    # A model that was trained in mixed precision is exported, and checked, from its float32 form.
    with staged(destination) as draft, computing_in(task.model, "float32"):
        exported: Runtime
        if format == "litert":
            write_litert(task, draft, precision, batch_size or 1)
            exported = LiteRTRuntime(draft)
        else:
            write_saved_model(task, draft, precision, xla)
            exported = SavedModelRuntime(draft)
        max_drop = task.default_max_drop if max_drop is None else max_drop
        measurements = check_export(KerasRuntime(task), exported, precision, examples, max_drop)
    size = sum(p.stat().st_size for p in (destination, *destination.rglob("*")) if p.is_file())
    facts = {"path": str(destination), "format": format, "precision": precision, "bytes": size}
    return facts | measurements


def _check_options(format: str, precision: str, batch_size: int | None, xla: bool) -> None:
    if format not in PRECISIONS:
        raise UserError(f"There is no format {format!r}. {suggestion(format, PRECISIONS)}")
    if precision not in PRECISIONS[format]:
        raise UserError(
            f"The {format} format takes the precisions {listing(PRECISIONS[format])}, "
            f"not {precision!r}."
        )
    if xla and format == "litert":
        raise UserError("--xla applies to SavedModels only.")
    if batch_size is not None and (format != "litert" or batch_size < 1):
        raise UserError(
            "--batch takes a positive number, for a .tflite; a SavedModel takes any batch."
        )


def _litert_path(out: Path) -> Path:
    return out if out.suffix.lower() == ".tflite" else out / "model.tflite"


def _next_version(out: Path) -> Path:
    if out.suffix.lower() == ".tflite" or out.is_file():
        raise UserError(f"A SavedModel is a folder, and {out} names a file.")
    if (out / "saved_model.pb").exists():
        raise UserError(f"{out} is one version of a model. Export to the folder above it.")
    versions = version_folders(out)
    return out / str(int(versions[-1].name) + 1 if versions else 1)
