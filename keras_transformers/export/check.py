"""Compares an export with the model that it was made from."""

import functools
import statistics
from typing import Any

import tensorflow as tf

from keras_transformers.benchmark import milliseconds
from keras_transformers.data.data_set import Examples, some_of
from keras_transformers.errors import UserError
from keras_transformers.export.options import ExportOptions
from keras_transformers.runtimes import KerasRuntime, Runtime, score
from keras_transformers.runtimes.precision import TOLERANCES
from keras_transformers.runtimes.runtime import to_arrays
from keras_transformers.tasks.task import Stages, Task

# One more than a wide signature takes, so that the signature for one input is checked too.
SAMPLES = 9


class DisagreementError(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Nothing was written: {cause}")
        self.cause = cause


def some_inputs(task: Task, examples: Examples | None, count: int) -> list[tuple[str, bytes]]:
    """Names and raw inputs: a seeded choice of `examples`, or else made-up ones."""
    if examples is None:
        return [("A made-up input", raw) for raw in task.sample_inputs(count)]
    return [(name, raw) for name, raw, _ in some_of(examples, count)]


class Check:
    """Outputs are held to `task`'s. The score is held to `source`'s, so a new size counts too."""

    def __init__(
        self, source: Task, task: Task, options: ExportOptions, examples: Examples | None
    ) -> None:
        self._source, self._task, self._examples = source, task, examples
        self._precision, self._tolerance = options.precision, TOLERANCES[options.precision]
        self._max_drop = task.default_max_drop if options.max_drop is None else options.max_drop
        self._raw = [raw for _, raw in some_inputs(task, examples, SAMPLES)]

    def __call__(self, exported: Runtime) -> dict[str, Any]:
        """The measurements, or a `DisagreementError`."""
        # First, since it names any example that cannot be read.
        before = {} if self._examples is None else self._before
        report = {"difference": self._difference(exported)}
        self._compare_served(exported)
        if self._examples is None:
            return report
        name, after = self._task.main_score, self._measure(exported)
        if not round(before[name] - after[name], 9) <= self._max_drop:
            raise DisagreementError(
                f"{name} falls from {before[name]:.4f} to {after[name]:.4f} on "
                f"{len(self._examples)} examples, by more than --max-drop, {self._max_drop}."
            )
        for key in after:
            report |= {f"source_{key}": before[key], key: after[key]}
        return report

    def _difference(self, exported: Runtime) -> float:
        inputs = self._task.preprocess(tf.constant(self._raw))
        difference = self._task.disagreement(inputs, exported.network(inputs))
        # Written so that NaN fails.
        if not difference <= self._tolerance:
            raise DisagreementError(
                f"the {self._precision} export's outputs are {difference:.2%} away from the "
                f"model's, and the limit is {self._tolerance:.2%}."
            )
        return difference

    def _compare_served(self, exported: Runtime) -> None:
        """The export's own decoding and postprocessing must lead where its network does."""
        task, raw = self._task, self._raw
        stages = Stages(task.preprocess, exported.network, task.postprocess)
        expected, served = to_arrays(task.serve(tf.constant(raw), stages)), exported.serve(raw)
        for name, gap in task.served_gaps(expected, served).items():
            if not gap <= self._tolerance:
                raise DisagreementError(f"the export serves other {name} than its network gives.")

    @functools.cached_property
    def _before(self) -> dict[str, float]:
        return self._measure(KerasRuntime(self._source))

    def _measure(self, runtime: Runtime) -> dict[str, float]:
        assert self._examples is not None
        name = self._task.main_score
        found = score(runtime, self._examples)[name]
        times = [milliseconds(functools.partial(runtime.serve, [raw])) for raw in self._raw]
        return {"latency_ms": statistics.median(times), name: found}
