"""Writes an export beside its destination, checks it, and only then moves it into place."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformers.data.data_set import Examples
from keras_transformers.export.check import Check, DisagreementError
from keras_transformers.export.litert import litert_drafts
from keras_transformers.export.options import ExportOptions
from keras_transformers.export.repository import ModelFolder
from keras_transformers.export.saved_model import write_saved_model
from keras_transformers.quiet import log
from keras_transformers.runtimes import LiteRTRuntime, SavedModelRuntime
from keras_transformers.runtimes.precision import computing_in
from keras_transformers.storage import drafts_in, remove_dead_drafts, writing
from keras_transformers.tasks.task import Task


def export(
    source: Task,
    task: Task,
    out: Path,
    options: ExportOptions,
    examples: Examples | None = None,
    calibration: Examples | None = None,
) -> dict[str, Any]:
    """`task` is `source` as it is to be exported. `examples` are scored before and after."""
    if options.xla:
        task.check_compiles()
    # A model that was trained in mixed precision is exported, and checked, from its float32 form.
    with computing_in(task.model, "float32"):
        check = Check(source, task, options, examples)
        if options.format == "litert":
            path, report = _export_litert(task, out, options, check, calibration or examples)
        else:
            path, report = _export_saved_model(task, out, options, check)
    size = sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
    facts = {"path": str(path), "format": options.format, "precision": options.precision}
    return facts | {"source_bytes": 4 * task.model.count_params(), "bytes": size} | report


def _export_saved_model(
    task: Task, out: Path, options: ExportOptions, check: Check
) -> tuple[Path, dict[str, Any]]:
    folder = ModelFolder(out)
    with _drafting_in(out) as drafts:
        write_saved_model(task, drafts / "draft", folder.name, options.precision, options.xla)
        report = check(SavedModelRuntime(drafts / "draft"))
        version = folder.publish(drafts / "draft")
    return version, report | {"curl": folder.curl_command(version, task)}


def _export_litert(
    task: Task, out: Path, options: ExportOptions, check: Check, examples: Examples | None
) -> tuple[Path, dict[str, Any]]:
    """The first kind of file that passes the check."""
    path = out if out.suffix.lower() == ".tflite" else out / "model.tflite"
    with _drafting_in(path.parent) as drafts:
        for draft in litert_drafts(task, drafts, options, examples):
            try:
                report = check(LiteRTRuntime(draft.path))
            except DisagreementError as error:
                if draft.is_last:
                    raise
                draft.path.unlink()
                log.info("Trying more precision: %s", error.cause)
            else:
                draft.path.replace(path)
                break
    return path, draft.facts | report


@contextlib.contextmanager
def _drafting_in(parent: Path) -> Iterator[Path]:
    with writing(f"into {parent}"):
        remove_dead_drafts(parent)
        with drafts_in(parent) as folder:
            yield folder
