"""Muon (Jordan et al., 2024): momentum, with each matrix's singular values brought close to 1.

Keras's own takes the matrices one by one. This one stacks those of a shape, in bfloat16 where that
is fast.
"""

import collections
from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_transformers.runtimes.precision import hardware_gains_from_bfloat16

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# The usual root mean square of Adam's update, so that the two can share a learning rate.
LIKE_ADAM = 0.2


def orthogonalised(matrices: tf.Tensor) -> tf.Tensor:
    """(count, rows, columns) -> the same singular vectors, with values of about 0.7 to 1.2."""
    a, b, c = NEWTON_SCHULZ
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = tf.math.l2_normalize(matrices, axis=(1, 2), epsilon=1e-30)
    x = tf.cast(x, tf.bfloat16 if hardware_gains_from_bfloat16() else tf.float32)
    identity = tf.eye(min(matrices.shape[1:]), dtype=x.dtype)
    for _ in range(ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        factor = a * identity + tf.matmul(gram, b * identity + c * gram)
        x = tf.matmul(x, factor) if is_tall else tf.matmul(factor, x)
    return tf.cast(x, matrices.dtype)


class Muon:
    """Updates `kernels` from outside the replicas. `decays` has each one's weight decay."""

    def __init__(
        self, kernels: Sequence[keras.Variable], momentum: float, decays: Sequence[float]
    ) -> None:
        self._kernels, self._momentum, self._decays = kernels, momentum, decays
        self.variables = [keras.Variable("zeros", x.shape, trainable=False) for x in kernels]

    def apply(self, gradients: Sequence[tf.Tensor], rates: tf.Tensor) -> None:
        by_shape: dict[tuple, dict[int, tf.Tensor]] = collections.defaultdict(dict)
        for at, (velocity, gradient) in enumerate(zip(self.variables, gradients, strict=True)):
            velocity.assign(moved := self._momentum * velocity.value + gradient)
            by_shape[tuple(velocity.shape)][at] = self._momentum * moved + gradient
        for shape, directions in by_shape.items():
            updates = tf.unstack(orthogonalised(tf.stack([*directions.values()])))
            for at, update in zip(directions, updates, strict=True):
                kernel, rate = self._kernels[at], rates[at]
                step = rate * LIKE_ADAM * max(shape) ** 0.5
                kernel.assign((1 - rate * self._decays[at]) * kernel.value - step * update)
