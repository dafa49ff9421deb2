"""A model of any kind, ready to use."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_transformers.benchmark import benchmark
from keras_transformers.data.class_names import LabelMap
from keras_transformers.data.data_set import DataSet, Examples
from keras_transformers.data.inputs import Input, windows
from keras_transformers.data.splits import TRAIN, UNSPLIT, VALIDATION, find_split
from keras_transformers.errors import UserError, all_or_raise
from keras_transformers.explanations import Explanation, explain
from keras_transformers.export import ExportOptions, export
from keras_transformers.quiet import log
from keras_transformers.runtimes import Runtime, score, serve_named
from keras_transformers.runtimes.keras_runtime import eagerly
from keras_transformers.storage import user_path
from keras_transformers.tasks.task import Task
from keras_transformers.training import held_out

FEW_INPUTS = 4


class Predictor:
    """What `load` and `train` return. `held` records the examples that a run validated on."""

    def __init__(self, runtime: Runtime, held: held_out.HeldOut | None = None) -> None:
        self.runtime = runtime
        self.held_out = held
        self._variants: dict[str, Predictor] = {}

    @property
    def task(self) -> Task:
        return self.runtime.task

    @property
    def model(self) -> keras.Model:
        """The Keras model. A `.tflite` has none."""
        return self.runtime.keras_task().model

    def configured(self, **options: Any) -> Predictor:
        """The same model with other options. One that is None stays as it is.

        Translation has `source`, `target`, `beam_size`, `n_best`, `length_penalty`,
        `extra_length` and `max_length`. Detection has `min_score`. Segmentation has `whole`,
        `scales`, `flip` and `ignore`. That and classification have `merge_tokens`.
        """
        options = {name: value for name, value in options.items() if value is not None}
        # Each is kept, since a new one has to trace its graph.
        if options and (key := repr(options)) not in self._variants:
            self._variants[key] = Predictor(self.runtime.configured(**options), self.held_out)
        return self._variants[key] if options else self

    def predict(
        self,
        inputs: Any,
        threshold: float | None = None,
        *,
        out: str | Path | None = None,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """One result for each input, in order, as `predict --json` prints them.

        Args:
            inputs: One or many. For images: a file, a folder, a glob, encoded bytes, a uint8
                array, a Pillow image. For text: a sentence as a string, or a `Path` or an open
                file with a sentence a line.
            threshold: Leave out what scores lower. A detector's default is 0.5, or 0.35 for one
                with a sigmoid for each class.
            out: A folder for a picture of each result, and for masks. Without it, a result's
                `mask` is an array.
            **options: As for `configured`, such as `beam_size=1`.
        """
        return all_or_raise(self.configured(**options).predict_each(inputs, threshold, out))

    def predict_each(
        self,
        inputs: Any,
        threshold: float | None = None,
        out: str | Path | None = None,
        *,
        is_only_call: bool = False,
    ) -> Iterator[dict[str, Any] | UserError]:
        """As `predict`, but streaming, and a bad input yields its error and stops nothing.

        With `is_only_call`, a few inputs are run without first building a graph, which takes longer
        than they do. Meanwhile no other thread's `tf.function` uses its graph either.
        """
        self.task.check_can_predict()
        stems: set[str] = set()
        for number, batch in enumerate(windows(self.task.inputs(inputs), self.task.read_ahead)):
            contents = [_content(item) for item in batch]
            pairs = [
                (i.name, c) for i, c in zip(batch, contents, strict=True) if isinstance(c, bytes)
            ]
            is_all = is_only_call and number == 0 and not batch[-1].is_awaited
            with eagerly() if is_all and len(batch) <= FEW_INPUTS else contextlib.nullcontext():
                served = iter(serve_named(self.runtime, *zip(*pairs, strict=True)) if pairs else ())
            for item, content in zip(batch, contents, strict=True):
                if isinstance(content, UserError):
                    yield content
                elif isinstance(outputs := next(served), UserError):
                    yield outputs
                else:
                    result = self.task.result(item.name, content, outputs, threshold)
                    if out is None:
                        yield result
                    else:
                        stem = user_path(out) / _new_stem(item.name, stems)
                        yield self._written(result, content, stem)

    def _written(
        self, result: dict[str, Any], raw: bytes, stem: Path
    ) -> dict[str, Any] | UserError:
        try:
            return self.task.write_result(result, raw, stem)
        except UserError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            return error

    def explain(self, input: Any, threshold: float | None = None, **options: Any) -> Explanation:
        """What the model attends to, for one image or one sentence.

        Args:
            input, threshold, **options: As for `predict`. A detector explains each detection.
        """
        task = self.configured(**options).runtime.keras_task()
        task.check_can_predict()
        items = list(itertools.islice(task.inputs(input), 2))
        if len(items) != 1:
            found = f"{items[0].name} is followed by {items[1].name}" if items else "there is none"
            raise UserError(f"`explain` takes one image or one sentence, and {found}.")
        return explain(task, items[0].name, items[0].read(), threshold)

    def evaluate(
        self,
        data: str | Path,
        split: str | None = None,
        label_map: LabelMap | None = None,
        *,
        skip_bad_files: bool = False,
    ) -> dict[str, Any]:
        """The task's scores, and the number of `examples`.

        Args:
            split: Defaults to what the run held out of this data; else to the validation split,
                the test split, or the whole of a data set without splits.
            label_map: Data class -> model label or class id, or a JSON file of that.
            skip_bad_files: Leave out, and count, the examples that cannot be read.
        """
        return score(
            self.runtime, self._examples(self._opened(data), split, label_map, skip_bad_files)
        )

    def _opened(self, data: str | Path) -> DataSet:
        self.task.check_can_predict()
        return self.task.open(user_path(data))

    def _examples(
        self, data: DataSet, split: str | None, label_map: LabelMap | None, skip_bad: bool
    ) -> Examples:
        wants_validation = split is None or find_split(split, [VALIDATION]) is not None
        if self.held_out and wants_validation and data.has(TRAIN) and not data.has(VALIDATION):
            held = held_out.find(self.held_out, data)
            if held is not None:
                log.info(
                    "Scoring %d examples that the run held out of %s.", len(held), data.location
                )
                return self.task.align(held, label_map)
        if split is None and list(data.splits) == [UNSPLIT]:
            log.info("%s has no splits, so all of it is scored.", data.location)
        examples = (
            data.read_checked([data.choose(split)], True)[0] if skip_bad else data.read(split)
        )
        return self.task.align(examples, label_map)

    def export(
        self,
        out: str | Path,
        format: str | None = None,
        precision: str | None = None,
        *,
        device: str | None = None,
        data: str | Path | None = None,
        label_map: LabelMap | None = None,
        max_drop: float | None = None,
        size: tuple[int, int] | None = None,
        merge_tokens: float | None = None,
        batch_size: int | None = None,
        xla: bool = False,
        skip_bad_files: bool = False,
    ) -> dict[str, Any]:
        """Writes an export if it agrees with this model, and returns its `path` and the check.

        Args:
            out: A folder, which gets the next numbered SavedModel; or a `.tflite` file.
            format: "saved-model" or "litert". By default, `out` decides.
            precision: "float32" or "bfloat16" for a SavedModel; "float32", "float16" or "int8"
                for LiteRT. The default is float32.
            device: What a `.tflite` is for. "cpu" leaves out the default's guards against
                overflow; "gpu" is checked to fit float16; "npu" computes in integers, and is
                calibrated on the training split of `data`.
            data: Check on this data set's validation split, and compare scores and latencies too.
            max_drop: The most that the score on `data` may fall. Defaults to 0.01 of top-1 or
                mIoU, 0.015 AP or 0.5 BLEU.
            size: The (height, width) that the network is fed.
            merge_tokens: The share of a ViT's tokens to merge away. As with `size`, the score is
                held to this model's own.
            batch_size: A `.tflite`'s fixed batch size. Defaults to 1.
            xla: Compile the SavedModel's network. The server must then enable XLA.
            skip_bad_files: As for `evaluate`.
        """
        self.task.check_can_predict()
        path, source = user_path(out), self.runtime.keras_task()
        options = ExportOptions.chosen(
            path, format, precision, device, batch_size, xla, max_drop, has_data=data is not None
        )
        task = source if size is None else source.at_size(size)
        if merge_tokens is not None:
            task = task.configured(merge_tokens=merge_tokens)
        if data is None:
            return export(source, task, path, options)
        opened = self._opened(data)
        examples, calibration = self._examples(opened, None, label_map, skip_bad_files), None
        if options.calibrates(task) and opened.has(TRAIN):
            try:
                calibration = self._examples(opened, TRAIN, label_map, skip_bad_files)
            except UserError as error:
                if device == "npu":
                    raise
                log.warning("Calibrating on the validation split instead. %s", error)
        return export(source, task, path, options, examples, calibration)

    def benchmark(self, batch_size: int = 1) -> dict[str, Any]:
        """Milliseconds a batch of made-up inputs takes, from encoded bytes to served outputs.

        `spread_ms` is the interquartile range, and `network_ms` the median of the network alone.
        """
        self.task.check_can_predict()
        return benchmark(self.runtime, batch_size)


def _new_stem(name: str, taken: set[str]) -> str:
    """Inputs from different folders may share a name, and some file systems ignore case."""
    stem = Path(name).stem
    numbered = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    stem = next(each for each in numbered if each.casefold() not in taken)
    taken.add(stem.casefold())
    return stem


def _content(item: Input) -> bytes | UserError:
    try:
        return item.read()
    except UserError as error:
        return error
