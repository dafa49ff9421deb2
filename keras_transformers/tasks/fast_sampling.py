"""The forms of deformable sampling that are fastest on a CPU: TensorFlow's, XLA's and LiteRT's.

Plain gathers write out every cell that is read, a gigabyte for a photograph, and read it again.
"""

import contextlib
from collections.abc import Callable

import keras
import tensorflow as tf

from keras_transformers.layers import LayerNorm
from keras_transformers.layers.base import all_layers, overridden
from keras_transformers.layers.sampling import corners, sample_by_gathers, sampled_by

# The cells that this many sums read stay in a core's cache.
SUMS_AT_ONCE = 512
CELLS_AT_ONCE = 2**17


def fastest_sampling(with_xla: bool = False) -> contextlib.AbstractContextManager[None]:
    """For TensorFlow's own runtime. XLA has no sparse matrices, and a GPU gathers well."""
    is_compiled = tf.__internal__.get_enclosing_xla_context() is not None
    if is_compiled or tf.config.get_visible_devices("GPU"):
        return sampled_by(sample_by_gathers)
    return sampled_by(sample_in_one_loop if with_xla else sample_by_product)


@tf.function(jit_compile=True, autograph=False)
def sample_in_one_loop(
    values: tf.Tensor, level_shapes: tf.Tensor, x: tf.Tensor, y: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """XLA fuses a sum of single rows into one loop, which writes nothing but the result."""
    table = tf.reshape(values, (-1, values.shape[-1]))
    terms = (
        tf.cast(tf.gather(table, rows[..., point]), tf.float32) * shares[..., point : point + 1]
        for rows, shares in corners(level_shapes, x, y, weights)
        for point in range(x.shape[-1])
    )
    return tf.cast(sum(terms), values.dtype)


def norms_compiled(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """Over every cell of the maps, a norm's eight passes take nearly as long as the sampling."""

    def compiled(norm: keras.Layer, call: Callable, inputs: tf.Tensor) -> tf.Tensor:
        return tf.function(lambda x: call(x), jit_compile=True, autograph=False)(inputs)

    return overridden([x for x in all_layers(model) if isinstance(x, LayerNorm)], "call", compiled)


def sample_in_runs(values: tf.Tensor, level_shapes: tf.Tensor, *points: tf.Tensor) -> tf.Tensor:
    """For LiteRT's static shapes: so few queries at a time that their cells stay cached."""
    _, queries, heads, each_head = points[0].shape
    length = max(CELLS_AT_ONCE // (heads * each_head), 1)
    runs = [
        sample_by_gathers(values, level_shapes, *(each[:, at : at + length] for each in points))
        for at in range(0, queries, length)
    ]
    return tf.concat(runs, axis=1)


def sample_by_product(
    values: tf.Tensor, level_shapes: tf.Tensor, x: tf.Tensor, y: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """`layers.sampling.sample` describes the arguments."""
    width, points = values.shape[-1], x.shape[-1]
    table = tf.cast(tf.reshape(values, (-1, width)), tf.float32)
    rows, shares = (
        tf.concat([tf.reshape(corner, (-1, points)) for corner in part], axis=1)
        for part in zip(*corners(level_shapes, x, y, weights), strict=True)
    )
    sums = tf.cast(_weighted_sums(table, rows, shares), values.dtype)
    return tf.reshape(sums, (*tf.unstack(tf.shape(x)[:3], 3), width))


@tf.custom_gradient
def _weighted_sums(
    table: tf.Tensor, rows: tf.Tensor, shares: tf.Tensor
) -> tuple[tf.Tensor, Callable]:
    """(cells, width), and `rows` and `shares` of (sums, terms) -> (sums, width).

    TensorFlow's own gradient for the shares would be a dense matrix of sums by cells.
    """
    sums, terms = tf.shape(rows, tf.int64)[0], rows.shape[1]
    # The product does not check its indices, and wrong `level_shapes` may lead outside the table.
    rows = tf.clip_by_value(rows, 0, tf.shape(table)[0] - 1)
    owners = tf.broadcast_to(tf.range(sums)[:, None], tf.shape(rows))
    places = tf.reshape(tf.stack([owners, tf.cast(rows, tf.int64)], axis=-1), (sums * terms, 2))
    # A sum may name a cell twice, which only the CPU's kernel is known to allow.
    with tf.device("CPU"):
        matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
            indices=places,
            values=tf.reshape(shares, (-1,)),
            dense_shape=(sums, tf.shape(table, tf.int64)[0]),
        )

    def times(dense: tf.Tensor, transposed: bool) -> tf.Tensor:
        with tf.device("CPU"):
            product = tf.raw_ops.SparseMatrixMatMul(a=matrix, b=dense, transpose_a=transposed)
        return tf.reshape(product, (-1, table.shape[1]))

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, None, tf.Tensor]:
        return times(upstream, True), None, _dots(table, rows, upstream)

    return times(table, False), gradients


def _dots(table: tf.Tensor, rows: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
    """Each vector, (sums, width), times each of its rows of the table: (sums, terms)."""

    def in_chunks(tensor: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(tensor, [[0, -tf.shape(rows)[0] % SUMS_AT_ONCE], [0, 0]])
        return tf.reshape(padded, (-1, SUMS_AT_ONCE, tensor.shape[1]))

    dots = tf.map_fn(
        lambda chunk: tf.linalg.matvec(tf.gather(table, chunk[0]), chunk[1]),
        (in_chunks(rows), in_chunks(vectors)),
        fn_output_signature=tf.float32,
        parallel_iterations=2,
    )
    return tf.reshape(dots, (-1, rows.shape[1]))[: tf.shape(rows)[0]]
