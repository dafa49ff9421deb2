"""Beam search as `.tflite` signatures of static shapes, and the loop that calls them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformers.layers import cache
from keras_transformers.models.beam_search import BeamSearch, results
from keras_transformers.models.stepping import Prefixes, stepper
from keras_transformers.tasks.task import Arrays, Signature, Tensors

# A step's cost grows with its static length, so short sentences get signatures of their own.
SHORT_LENGTHS = (32, 64, 128)


def _suffixes(max_length: int) -> dict[int, str]:
    """Each length that a file has, shortest first, and the ending of its signatures' names."""
    return {n: f"_{n}" for n in SHORT_LENGTHS if n < max_length} | {max_length: ""}


def signatures(search: BeamSearch, batch_size: int, with_search: bool) -> dict[str, Any]:
    """docs/translation.md describes them."""
    model, found = stepper(search.model), {}

    def logits_step(state: Tensors) -> Tensors:
        prefixes = Prefixes(
            tf.reshape(state["step"][:1], ()), state["last_ids"], state["ancestors"]
        )
        logits, written = model.decode_step(prefixes, state)
        return {"logits": logits, **written}

    lengths = _suffixes(search.max_length) if with_search else {search.max_length: ""}
    for length, suffix in lengths.items():
        source = {"source_ids": tf.TensorSpec((batch_size, length), tf.int32)}
        encode = _traced(lambda inputs: model.start_decoding(inputs["source_ids"]), source)
        found[f"encode{suffix}"], fixed = encode, source | encode.structured_outputs
        state = search.empty_state(batch_size, length)
        if with_search:
            with cache.written_by(cache.update_slice):
                found[f"beam_step{suffix}"] = _traced(search.step, fixed | state)
        if length == search.max_length:
            needed = ("step", "last_ids", "ancestors", *model.empty_cache(batch_size, 1))
            found["logits_step"] = _traced(logits_step, fixed | {k: state[k] for k in needed})
    return found


def _traced(function: Callable[[Tensors], Tensors], like: Mapping[str, Any]) -> Any:
    specs = {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in like.items()}
    return tf.function(lambda inputs: function(inputs)).get_concrete_function(specs)


def run(
    signatures: Mapping[str, Signature], search: BeamSearch, source_ids: np.ndarray, n_best: int
) -> Arrays:
    """What `search(source_ids, n_best)` gives. A row of nothing but padding finds nothing."""
    _, beams, max_length = signatures["logits_step"].shapes["ancestors"]
    counts = (source_ids != search.pad_id).sum(axis=1)
    padded = np.full((len(counts), max_length), search.pad_id, "int32")
    padded[:, : counts.max()] = source_ids[:, : counts.max()]
    state = {
        "source_ids": padded,
        "settled": np.where(counts > 0, 0, beams).astype("int32"),
        "unused_beams": np.full(len(counts), beams - search.beam_size, "int32"),
    }
    if "beam_step" in signatures:
        found = _search_in_file(signatures, state, counts.max(), n_best)
    else:
        outside = dataclasses.replace(search, model=_FileStepper(signatures), beam_size=beams)
        found = _search_outside(outside, state, n_best)
    found["lengths"][counts == 0] = found["scores"][counts == 0] = 0
    missing = max_length - found["target_ids"].shape[-1]
    found["target_ids"] = np.pad(found["target_ids"], ((0, 0), (0, 0), (0, missing)))
    return found


def _search_in_file(
    signatures: Mapping[str, Signature], state: Arrays, longest: int, n_best: int
) -> Arrays:
    padded = state["source_ids"]
    fitting = {n: suffix for n, suffix in _suffixes(padded.shape[1]).items() if n >= longest}
    for length, suffix in fitting.items():
        state["source_ids"] = padded[:, :length]
        if length == min(fitting):
            state |= signatures[f"encode{suffix}"](state)
        step = signatures[f"beam_step{suffix}"]
        step.start(state)
        while (is_open := step["settled"].min() < n_best) and step["step"][0] < length:
            step.advance()
        if not is_open:
            break
        state = {name: step[name] for name in step.shapes}
    return results(step, n_best)


def _search_outside(search: BeamSearch, start: Arrays, n_best: int) -> Arrays:
    source_ids = start["source_ids"]
    state = search.encode(source_ids) | search.empty_state(*source_ids.shape) | start
    while np.min(state["settled"]) < n_best:
        state |= search.step(state)
    return {name: np.array(values) for name, values in results(state, n_best).items()}


class _FileStepper:
    """A `Stepper` that calls a file's `encode` and `logits_step`."""

    def __init__(self, signatures: Mapping[str, Signature]) -> None:
        self._encode, self._step = signatures["encode"], signatures["logits_step"]

    def start_decoding(self, source_ids: np.ndarray) -> Arrays:
        return self._encode({"source_ids": source_ids})

    def empty_cache(self, batch_size: int, slots: int) -> Arrays:
        # A signature takes what it is not given as zeros.
        return {}

    def decode_step(self, prefixes: Prefixes, state: Arrays) -> tuple[np.ndarray, Arrays]:
        own = state | {"last_ids": prefixes.last_ids, "ancestors": prefixes.ancestors}
        outputs = self._step({name: np.asarray(values) for name, values in own.items()})
        return outputs.pop("logits"), outputs
