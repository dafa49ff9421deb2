"""Beam search as `.tflite` signatures of static shapes, and the loop that calls them."""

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


def signatures(search: BeamSearch, batch_size: int) -> dict[str, Any]:
    """docs/translation.md describes them."""
    model, found = stepper(search.model), {}

    def logits_step(state: Tensors) -> Tensors:
        prefixes = Prefixes(
            tf.reshape(state["step"][:1], ()), state["last_ids"], state["ancestors"]
        )
        logits, written = model.decode_step(prefixes, state)
        return {"logits": logits, **written}

    for length, suffix in _suffixes(search.max_length).items():
        source = {"source_ids": tf.TensorSpec((batch_size, length), tf.int32)}
        encode = _traced(lambda inputs: model.start_decoding(inputs["source_ids"]), source)
        found[f"encode{suffix}"], fixed = encode, source | encode.structured_outputs
        state = search.empty_state(batch_size, length)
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
    _, beams, max_length = signatures["beam_step"].shapes["live_ids"]
    counts = (source_ids != search.pad_id).sum(axis=1)
    padded = np.full((len(counts), max_length), search.pad_id, "int32")
    padded[:, : counts.max()] = source_ids[:, : counts.max()]
    state = {
        "settled": np.where(counts > 0, 0, beams),
        "unused_beams": np.full(len(counts), beams - search.beam_size),
    }
    fitting = {n: suffix for n, suffix in _suffixes(max_length).items() if n >= counts.max()}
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
    found = results(step, n_best)
    found["lengths"][counts == 0] = found["scores"][counts == 0] = 0
    missing = max_length - found["target_ids"].shape[-1]
    found["target_ids"] = np.pad(found["target_ids"], ((0, 0), (0, 0), (0, missing)))
    return found
