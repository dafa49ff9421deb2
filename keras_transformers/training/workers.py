"""Which devices and machines a run uses, and how its processes come to agree."""

import atexit
import contextlib
import functools
import gc
import multiprocessing.pool
import os
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_transformers.errors import UserError
from keras_transformers.quiet import log, native_log_hidden
from keras_transformers.schema import Record
from keras_transformers.storage import parse_json

MOST_EXCHANGED = 32


class _Role(Record):
    type: str = "worker"
    index: int = 0


class _Cluster(Record):
    cluster: dict[str, list[str] | dict[int, str]] = {}  # noqa: RUF012
    task: _Role = _Role()


def _process_count() -> int:
    text = os.environ.get("TF_CONFIG") or "{}"
    config = _Cluster.parse(parse_json(text.encode(), "TF_CONFIG"), "TF_CONFIG")
    jobs, own = config.cluster, config.task
    if jobs and (
        jobs.keys() - {"chief", "worker"} or own.index not in range(len(jobs.get(own.type, ())))
    ):
        raise UserError(
            "TF_CONFIG's cluster may have a chief and workers only, and its task must be one of "
            f"them; it has {jobs}, and {own.type} {own.index}."
        )
    return sum(map(len, jobs.values()))


def strategy_for(
    model: keras.Model | None, chosen: tf.distribute.Strategy | None = None
) -> tf.distribute.Strategy:
    """The `chosen` or current one; else the one that `model` was built in; else all at hand."""
    if chosen is None and tf.distribute.has_strategy():
        chosen = tf.distribute.get_strategy()
    if model is None:
        return chosen or _everything_at_hand()
    first = model.weights[0].value if model.weights else None
    own = getattr(first, "distribute_strategy", None)
    if own is None and chosen is None and _process_count() > 1:
        raise UserError(
            "TF_CONFIG names several workers, so build the task's model in the scope of a "
            "tf.distribute.MultiWorkerMirroredStrategy."
        )
    if chosen and chosen is not own and (own or chosen.num_replicas_in_sync > 1):
        raise UserError(
            "Build the task's model inside `with strategy.scope():`, for this strategy."
        )
    return chosen or own or tf.distribute.get_strategy()


def _everything_at_hand() -> tf.distribute.Strategy:
    if _process_count() > 1:
        return _machines()
    return _tpu() if os.environ.get("TPU_NAME") else _gpus()


# Each is made once, since the collectives of two strategies clash.
@functools.cache
def _machines() -> tf.distribute.Strategy:
    log.info("Waiting for the %d processes of TF_CONFIG.", _process_count())
    try:
        with native_log_hidden():
            return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise UserError(
            "Workers must meet before TensorFlow computes anything. Create a tf.distribute."
            f"MultiWorkerMirroredStrategy first thing, and pass it as `strategy`. ({error})"
        ) from error
    except tf.errors.OpError as error:
        raise UserError(f"Cannot join TF_CONFIG's cluster: {error.message}") from error


@functools.cache
def _tpu() -> tf.distribute.Strategy:
    try:
        return tf.distribute.TPUStrategy(
            tf.distribute.cluster_resolver.TPUClusterResolver.connect()
        )
    except (ValueError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(f"TPU_NAME is set, and that TPU cannot be used: {error}") from error


@functools.cache
def _gpus() -> tf.distribute.Strategy:
    has_several = len(tf.config.list_logical_devices("GPU")) > 1
    return tf.distribute.MirroredStrategy() if has_several else tf.distribute.get_strategy()


def _close_thread_pools() -> None:
    """TensorFlow's collectives leave theirs open, which prints a traceback as Python exits."""
    for pool in gc.get_referrers(multiprocessing.pool.ThreadPool):
        if type(pool) is multiprocessing.pool.ThreadPool:
            pool.close()


class Workers:
    """The `count` processes of a strategy. This one is number `index`, and 0 is the chief."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        if isinstance(strategy, tf.distribute.TPUStrategy) and strategy.extended.num_hosts > 1:
            raise UserError("Batches are made in this process, so a TPU must have one host.")
        self.strategy, self.replicas = strategy, strategy.num_replicas_in_sync
        self.local_replicas = len(strategy.extended.worker_devices) if self.replicas > 1 else 1
        self.count, self.index = self.replicas // self.local_replicas, 0
        if self.count > 1:
            atexit.register(_close_thread_pools)
            ids = strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
            self.index = int(self.first(ids)) // self.local_replicas
        self.is_chief = self.index == 0
        self._summed = tf.function(
            lambda table: strategy.reduce("SUM", strategy.run(tf.identity, (table,)), axis=None),
            autograph=False,
        )

    def first(self, by_replica: tf.distribute.DistributedValues) -> tf.Tensor:
        return self.strategy.experimental_local_results(by_replica)[0]

    def exchange(self, *values: float) -> np.ndarray:
        """Every worker's `values`, (workers, values). All must call this at the same point."""
        if self.count == 1:
            return np.array([values], "float64")
        # One shape throughout, so that there is one graph.
        table = np.zeros((self.count, MOST_EXCHANGED))
        table[self.index, : len(values)] = values
        return self._summed(tf.constant(table)).numpy()[:, : len(values)] / self.local_replicas

    def chiefs(self, values: Sequence[float]) -> list[float]:
        return self.exchange(*values)[0].tolist()

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """No worker leaves the block before all have, and one's mistake stops them all."""
        try:
            yield
        except UserError:
            self.exchange(True)
            raise
        if len(failed := np.flatnonzero(self.exchange(False))):
            raise UserError(f"Worker {failed[0]} has stopped, and says why in its own output.")
