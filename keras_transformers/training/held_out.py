"""The record of the examples that a run held out, and finding them again."""

import hashlib

from keras_transformers.data.data_set import DataSet, Examples
from keras_transformers.data.graph_errors import file_errors_explained
from keras_transformers.data.splits import TRAIN
from keras_transformers.data.tuning import untuned

type HeldOut = dict[str, str]
"""Each example's name and a digest of its content: names such as `cat/1.jpg` recur everywhere."""


def record(examples: Examples) -> HeldOut:
    with file_errors_explained():
        contents = (raw for _, raw, _ in untuned(examples.stream()).as_numpy_iterator())
        digests = [hashlib.sha256(raw).hexdigest()[:16] for raw in contents]
    return dict(zip(examples.example_names(), digests, strict=True))


def find(held_out: HeldOut, data: DataSet) -> Examples | None:
    """What is left of the held-out examples, or None if `data` is another data set."""
    # Files that the run skipped are not among them.
    named = data.read(TRAIN, skip_bad=True).only(list(held_out))
    found = record(named) if len(named) else {}
    same = [name for name, digest in found.items() if digest == held_out[name]]
    return named.only(same) if 2 * len(same) >= len(held_out) else None
