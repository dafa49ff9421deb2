"""Dropout that depends on nothing but where a run stands, so that there is no state to store."""

import keras
import tensorflow as tf


def random_states(layer: keras.Layer) -> list[tf.Variable]:
    """Those of the `SeedGenerator`s inside it."""
    return [each.value for each in layer.variables if each.name == "seed_generator_state"]


def reseed(model: keras.Model, run_seed: int, draw: tf.Tensor) -> None:
    """Replicas start with copies of one state, and would all drop the same units without this."""
    if states := random_states(model):
        seed = tf.stack([tf.constant(run_seed, tf.int64), draw])
        keys = tf.random.stateless_uniform((len(states), 2), seed, 0, 2**30, tf.int32)
        for state, key in zip(states, tf.unstack(keys), strict=True):
            state.assign(tf.cast(key, state.dtype))
