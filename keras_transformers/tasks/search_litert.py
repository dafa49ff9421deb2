"""Beam search as `.tflite` signatures of static shapes, and the loop that calls them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformers.layers import cache
from keras_transformers.models.beam_search import BeamSearch, results
from keras_transformers.models.stepping import Prefixes, stepper
from keras_transformers.tasks.task import Arrays, Chunk, Signatures, Tensors, in_chunks

# A step's cost grows with its static length, so short sentences get signatures of their own.
SHORT_LENGTHS = (32, 64, 128)
# One sentence's step takes as long as reading the weights, so a CPU also gets signatures for many.
WIDE_BATCH = 8
# Their step reads the whole cache, filled or not, so each length also has steps with less room.
WIDE_ROOMS = {32: (16, 32), 64: (32, 48, 64)}
# A wide step costs about as much as this many single ones.
FEWEST_IN_WIDE = 4


def _suffixes(max_length: int) -> dict[int, str]:
    """Each length that a file has, shortest first, and the ending of its signatures' names."""
    return {n: f"_{n}" for n in SHORT_LENGTHS if n < max_length} | {max_length: ""}


def signatures(search: BeamSearch, batch_size: int, device: str | None) -> dict[str, Any]:
    """docs/translation.md describes them."""
    model, found = stepper(search.model), {}

    def logits_step(state: Tensors) -> Tensors:
        prefixes = Prefixes(
            tf.reshape(state["step"][:1], ()), state["last_ids"], state["ancestors"]
        )
        logits, written = model.decode_step(prefixes, state)
        return {"logits": logits, **written}

    # LiteRT compiles every signature of a file, and only a CPU runs the search's own ops.
    with_search = device in (None, "cpu")
    lengths = _suffixes(search.max_length) if with_search else {search.max_length: ""}
    shapes: dict[str, tuple[int, int, tuple[int, ...]]]
    shapes = {suffix: (batch_size, length, (length,)) for length, suffix in lengths.items()}
    if device == "cpu" and batch_size == 1:
        shapes |= {f"_wide_{n}": (WIDE_BATCH, n, x) for n, x in WIDE_ROOMS.items() if n in lengths}
    for suffix, (batch, length, rooms) in shapes.items():
        source = {"source_ids": tf.TensorSpec((batch, length), tf.int32)}
        encode = _traced(lambda inputs: model.start_decoding(inputs["source_ids"]), source)
        found[f"encode{suffix}"], fixed = encode, source | encode.structured_outputs
        for room in rooms if with_search else ():
            name = f"beam_step{suffix}" if room == length else f"beam_step{suffix}_{room}"
            with cache.written_by(cache.update_slice):
                found[name] = _traced(search.step, fixed | search.empty_state(batch, room))
        if not suffix:
            state = search.empty_state(batch, length)
            needed = ("step", "last_ids", "ancestors", *model.empty_cache(batch_size, 1))
            found["logits_step"] = _traced(logits_step, fixed | {k: state[k] for k in needed})
    return found


def _traced(function: Callable[[Tensors], Tensors], like: Mapping[str, Any]) -> Any:
    specs = {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in like.items()}
    return tf.function(lambda inputs: function(inputs)).get_concrete_function(specs)


def _steps(signatures: Signatures, batch_size: int) -> dict[tuple[int, int], str]:
    """The file's steps for that batch size: (room, source length) -> the ending of the name."""
    return {
        (step.shapes["ancestors"][2], step.shapes["source_ids"][1]): name.removeprefix("beam_step")
        for name, step in signatures.items()
        if name.startswith("beam_step") and step.shapes["source_ids"][0] == batch_size
    }


def chunks(signatures: Signatures, counts: np.ndarray) -> list[Chunk]:
    """Sentences of these numbers of tokens, longest first, and wide where enough of them fit."""
    order, usual = np.argsort(-counts, kind="stable"), signatures["encode"].shapes["source_ids"][0]
    longest = max((n for _, n in _steps(signatures, WIDE_BATCH)), default=0) if usual == 1 else 0
    fits = (counts[order] <= longest) & (longest > 0)
    found = in_chunks(order[~fits], usual)
    for chunk in in_chunks(order[fits], WIDE_BATCH):
        found += [chunk] if len(chunk.rows) >= FEWEST_IN_WIDE else in_chunks(chunk.rows, usual)
    return found


def run(signatures: Signatures, search: BeamSearch, source_ids: np.ndarray, n_best: int) -> Arrays:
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
        steps = _steps(signatures, len(counts))
        length = min(n for _, n in steps if n >= counts.max())
        state["source_ids"] = padded[:, :length]
        state |= signatures[f"encode{steps[length, length]}"](state)
        found = _search_in_file(signatures, state, n_best, search.pad_id)
    else:
        outside = dataclasses.replace(search, model=_FileStepper(signatures), beam_size=beams)
        found = _search_outside(outside, state, n_best)
    found["lengths"][counts == 0] = found["scores"][counts == 0] = 0
    return found


def _search_in_file(signatures: Signatures, state: Arrays, n_best: int, pad_id: int) -> Arrays:
    """Goes on from `state` in the shortest signature that has room, and then in longer ones."""
    batch, source_length = state["source_ids"].shape
    usual, max_length = signatures["encode"].shapes["source_ids"]
    steps, done = _steps(signatures, batch), state.get("step", [0])[0]
    room, length = min((room, n) for room, n in steps if n >= source_length and room > done)
    step = signatures[f"beam_step{steps[room, length]}"]
    margins = (0, 0), (0, length - source_length)
    step.start(state | {"source_ids": np.pad(state["source_ids"], margins, constant_values=pad_id)})
    fewest = 1 if batch == usual else FEWEST_IN_WIDE
    while len(rows := np.flatnonzero(step["settled"] < n_best)) >= fewest and done < room:
        step.advance()
        done += 1
    found = results(step, n_best)
    found["target_ids"] = np.pad(found["target_ids"], ((0, 0), (0, 0), (0, max_length - room)))
    if not len(rows):
        return found
    state = {name: step[name] for name in step.shapes}
    if batch == usual or (len(rows) >= fewest and room < max(steps)[0]):
        return _search_in_file(signatures, state, n_best, pad_id)
    for row in rows:
        alone = {name: values[row : row + 1] for name, values in state.items()}
        for name, values in _search_in_file(signatures, alone, n_best, pad_id).items():
            found[name][row] = values[0]
    return found


def _search_outside(search: BeamSearch, start: Arrays, n_best: int) -> Arrays:
    source_ids = start["source_ids"]
    state = search.encode(source_ids) | search.empty_state(*source_ids.shape) | start
    while np.min(state["settled"]) < n_best:
        state |= search.step(state)
    return {name: np.array(values) for name, values in results(state, n_best).items()}


class _FileStepper:
    """A `Stepper` that calls a file's `encode` and `logits_step`."""

    def __init__(self, signatures: Signatures) -> None:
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
