"""Beam search as a TensorFlow loop, for batches of any size and sentences of any length."""

import tensorflow as tf

from keras_transformers.layers import cache
from keras_transformers.layers.rows import few_rows
from keras_transformers.models.beam_search import BeamSearch, results
from keras_transformers.tasks.task import Tensors

# A step's cost grows with the rows and the room of the state. Changing either copies the state,
# so both are brought up to date once in this many steps.
STAGE = 6


def search_in_graph(search: BeamSearch, source_ids: tf.Tensor, n_best: int) -> Tensors:
    """What `search(source_ids, n_best)` gives. A row of nothing but padding finds nothing."""
    batch, length = tf.shape(source_ids)[0], tf.shape(source_ids)[1]
    room = tf.minimum(length + search.extra_length, search.max_length)

    def is_open(state: Tensors) -> tf.Tensor:
        return state["settled"] < n_best

    def run_stage(state: Tensors, found: Tensors) -> tuple[Tensors, Tensors]:
        steps = tf.minimum(STAGE, room - state["step"][0])
        more = search.empty_state(tf.size(state["rows"]), steps)
        state = state | {
            name: tf.concat([state[name], zeros], axis=2)
            for name, zeros in more.items()
            if zeros.shape.rank > 2
        }
        (state,) = tf.while_loop(
            lambda state: tf.reduce_any(is_open(state)),
            lambda state: (state | search.step(state),),
            (state,),
            shape_invariants=(shapes,),
            maximum_iterations=steps,
            parallel_iterations=1,
        )
        best = results(state, n_best)
        best["target_ids"] = tf.pad(best["target_ids"], [[0, 0], [0, 0], [0, room]])[..., :room]
        rows = state["rows"][:, None]
        found = {name: tf.tensor_scatter_nd_update(found[name], rows, best[name]) for name in found}
        return _only(state, is_open(state)), found

    state = search.encode(source_ids) | search.empty_state(batch, 0) | {"rows": tf.range(batch)}
    state = _only(state, tf.reduce_any(source_ids != search.pad_id, axis=1))
    shapes = {name: _of_any_length(tensor.shape) for name, tensor in state.items()}
    with cache.written_by(cache.scatter), few_rows():
        nothing = results(search.empty_state(batch, room), n_best)
        _, found = tf.while_loop(
            lambda state, _: tf.size(state["rows"]) > 0,
            run_stage,
            (state, nothing),
            shape_invariants=(shapes, {name: x.shape for name, x in nothing.items()}),
            parallel_iterations=1,
        )
    return found


def _only(state: Tensors, is_kept: tf.Tensor) -> Tensors:
    rows = tf.where(is_kept)[:, 0]
    return {name: tf.gather(tensor, rows) for name, tensor in state.items()}


def _of_any_length(shape: tf.TensorShape) -> tf.TensorShape:
    return tf.TensorShape([None if axis in (0, 2) else size for axis, size in enumerate(shape)])
