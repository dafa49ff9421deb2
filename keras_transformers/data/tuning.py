"""Turns tf.data's autotuner off. Parallel steps then use every core."""

import tensorflow as tf


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The tuner's thread can miss the end of a pass, which then waits for it for a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
