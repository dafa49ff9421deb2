"""From a detector's logits and boxes to the objects that are served."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformers.losses.boxes import to_corners
from keras_transformers.tasks.task import Arrays, Tensors


def class_scores(logits: tf.Tensor, class_loss: str) -> tf.Tensor:
    """(..., logits) -> (..., classes)."""
    # In float32, the last bit would depend on a value's place in the batch.
    wide = tf.cast(logits, tf.float64)
    scores = tf.nn.softmax(wide)[..., :-1] if class_loss == "softmax" else tf.sigmoid(wide)
    return tf.cast(scores, tf.float32)


class Ranking(NamedTuple):
    """Each (batch, queries), best first: a score, its class's index and its query's."""

    scores: tf.Tensor
    classes: tf.Tensor
    queries: tf.Tensor


def ranked(logits: tf.Tensor, class_loss: str) -> Ranking:
    """(batch, queries, logits)."""
    scores = class_scores(logits, class_loss)
    queries, count = tf.shape(scores)[1], tf.shape(scores)[2]
    if class_loss == "softmax":
        # Even a query that is most likely "no object" has a best class; DETR's AP counts those.
        scores, best = tf.math.top_k(tf.reduce_max(scores, axis=2), queries)
        classes = tf.argmax(logits[..., :-1], axis=2, output_type=tf.int32)
        return Ranking(scores, tf.gather(classes, best, batch_dims=1), best)
    # Each class has its own sigmoid, so a box may be there under several.
    scores, best = tf.math.top_k(tf.reshape(scores, (-1, queries * count)), queries)
    return Ranking(scores, best % count, best // count)


def best_objects(
    outputs: Tensors,
    class_loss: str,
    labels: Sequence[str],
    class_ids: Sequence[int],
    min_score: float,
) -> Tensors:
    """As many rows as there are queries, best first. Those from `count` on are padding."""
    scores, classes, best = ranked(outputs["logits"], class_loss)
    sizes = tf.cast(tf.gather(outputs["image_size"], [1, 0, 1, 0], axis=1), tf.float32)
    corners = tf.clip_by_value(to_corners(outputs["boxes"]), 0, 1) * sizes[:, None]
    is_kept = scores >= min_score
    return {
        "boxes": tf.where(is_kept[..., None], tf.gather(corners, best, batch_dims=1), 0.0),
        "scores": tf.where(is_kept, scores, 0.0),
        "class_ids": tf.where(is_kept, tf.gather(tf.constant(class_ids, tf.int64), classes), -1),
        "labels": tf.where(is_kept, tf.gather(labels, classes), ""),
        "count": tf.reduce_sum(tf.cast(is_kept, tf.int32), axis=1),
        "image_size": outputs["image_size"],
    }


def distance(expected: Arrays, found: Arrays, class_loss: str) -> float:
    """How far the predictions are from their nearest counterparts, weighted by their scores.

    Rounding may move an object to another query, so queries are not compared by their place.
    """
    scores = [class_scores(each["logits"], class_loss).numpy() for each in (expected, found)]
    rows = [
        np.concatenate([s, x["boxes"]], -1) for s, x in zip(scores, (expected, found), strict=True)
    ]
    gaps = np.stack([np.abs(a[:, None] - b).max(axis=-1) for a, b in zip(*rows, strict=True)])
    nearest = np.concatenate([gaps.min(axis=2), gaps.min(axis=1)])
    weights = np.concatenate([each.max(axis=-1) for each in scores]) + 1e-6
    return float((nearest * weights).sum() / weights.sum())


def served_distance(expected: Arrays, found: Arrays) -> float:
    """How far a served object is, at worst, from the nearest of its class among the others.

    Rounding may swap objects whose scores are tied, and push either past the last place.
    """
    gaps = [0.0]
    for at, count in enumerate(np.minimum(expected["count"], found["count"])):
        side = expected["image_size"][at].max()
        first, second = (
            np.c_[x["scores"][at], x["class_ids"][at], x["boxes"][at] / side][:count]
            for x in (expected, found)
        )
        nearest = np.abs(first[:, None] - second).max(axis=-1).min(axis=1, initial=1)
        gaps += np.minimum(nearest, first[:, 0] - first[:, 0].min(initial=1)).tolist()
    return float(np.max(gaps))
