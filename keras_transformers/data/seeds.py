"""Seeds for stateless augmentation."""

import tensorflow as tf


def with_seeds(dataset: tf.data.Dataset, seed: int) -> tf.data.Dataset:
    """Pairs each element with a seed, (2,), which is another in each pass."""
    numbers = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    return tf.data.Dataset.zip(dataset, numbers.batch(2, drop_remainder=True))
