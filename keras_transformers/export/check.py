"""Compares an export with the model that it was made from."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.runtimes import Runtime, score
from keras_transformers.runtimes.precision import TOLERANCES
from keras_transformers.runtimes.runtime import to_arrays
from keras_transformers.tasks.task import Examples, Stages

SAMPLES = 8


def check_export(
    source: Runtime, exported: Runtime, precision: str, examples: Examples | None, max_drop: float
) -> dict[str, Any]:
    """The measurements, or a `UserError` if the export disagrees with its source."""
    report: dict[str, Any] = {}
    if examples is not None:
        report |= _compare_scores(source, exported, examples, max_drop)

    task = source.task
    raw = task.sample_inputs(SAMPLES) if examples is None else _some_inputs(examples)
    inputs = task.preprocess(tf.constant(raw))
    outputs = exported.network(inputs)
    difference = task.disagreement(inputs, outputs)
    # Written so that NaN fails.
    if not difference <= TOLERANCES[precision]:
        raise UserError(
            f"Nothing was written: the {precision} export's outputs are {difference:.2%} "
            f"away from the model's, and the limit is {TOLERANCES[precision]:.2%}."
        )

    # The export's own decoding and postprocessing must lead where its network does.
    stages = Stages(task.preprocess, exported.network, task.postprocess)
    expected, served = to_arrays(task.serve(tf.constant(raw), stages)), exported.serve(raw)
    for name, values in expected.items():
        if values.dtype.kind == "f" and not np.allclose(
            served[name], values, atol=TOLERANCES[precision]
        ):
            raise UserError(f"Nothing was written: the export serves other {name} than the model.")
    return {"difference": difference, **report}


def _some_inputs(examples: Examples) -> list[bytes]:
    shuffled = examples.stream(shuffle_seed=0).take(SAMPLES)
    return [raw for _, raw, _ in shuffled.as_numpy_iterator()]


def _compare_scores(
    source: Runtime, exported: Runtime, examples: Examples, max_drop: float
) -> dict[str, Any]:
    name = source.task.main_score
    before, after = (score(runtime, examples)[name] for runtime in (source, exported))
    if round(before - after, 9) > max_drop:
        raise UserError(
            f"Nothing was written: {name} falls from {before:.4f} to {after:.4f} on "
            f"{len(examples)} examples, by more than --max-drop, {max_drop}."
        )
    return {f"source_{name}": before, name: after}
