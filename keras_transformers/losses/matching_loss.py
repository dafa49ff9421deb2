"""The set prediction loss of DETR and Deformable DETR."""

import dataclasses
import math
from typing import Any, Self

import keras
from keras import ops

from keras_transformers.layers.base import Tensor, check_choice, gather_rows, register
from keras_transformers.losses.boxes import generalized_iou, to_corners
from keras_transformers.losses.matcher import (
    CLASS_LOSSES,
    HungarianMatcher,
    focal_terms,
    split_objects,
)

OPTIONS = (
    *("class_loss", "class_weight", "l1_weight", "giou_weight", "no_object_weight"),
    *("focal_alpha", "focal_gamma", "auxiliary"),
)


@register
class MatchingLoss(keras.losses.Loss):
    """Matches each object to one prediction, then scores all classes and the matched boxes.

    `y_true` is (batch, objects, 5): centre x, centre y, width and height as shares of the image,
    then the label. Rows with a negative label, or without area, are padding. `y_pred` is (batch,
    queries, 4 + logits): such a box, then the logits. With an axis of decoder layers after the
    batch, each layer is matched anew and their losses are added.

    Objects beyond the number of queries go unmatched. A label that has no logit gives NaN.

    Args:
        class_loss: "softmax" (DETR), whose last logit is "no object"; or "focal" (Deformable
            DETR), with one sigmoid for each class.
        class_weight: Defaults to the papers' 1 for "softmax" and 2 for "focal".
        l1_weight, giou_weight: The box losses' weights.
        no_object_weight: For "softmax": the weight of a query without an object.
        focal_alpha, focal_gamma: For "focal".
        auxiliary: Whether the layers before the last count.
        matcher: Defaults to one whose costs are weighted as the losses are.

    Example:
        >>> objects = keras.ops.array([[[0.5, 0.5, 0.2, 0.2, 0]]])
        >>> found = keras.ops.array([[[0.5, 0.5, 0.2, 0.2, 0, 0], [0.1, 0.1, 0.1, 0.1, 0, 0]]])
        >>> round(float(MatchingLoss()(objects, found)), 3)
        0.693
    """

    def __init__(
        self,
        class_loss: str = "softmax",
        class_weight: float | None = None,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        no_object_weight: float = 0.1,
        focal_alpha: float = 0.25,
        focal_gamma: float = 2.0,
        auxiliary: bool = True,
        matcher: HungarianMatcher | None = None,
        **kwargs: Any,
    ) -> None:
        # Half floats would round the boxes, and labels above 256.
        super().__init__(**{**kwargs, "dtype": "float32"})
        check_choice("class_loss", class_loss, CLASS_LOSSES)
        self.class_loss = class_loss
        usual_weight = 1.0 if class_loss == "softmax" else 2.0
        self.class_weight = usual_weight if class_weight is None else class_weight
        self.l1_weight = l1_weight
        self.giou_weight = giou_weight
        self.no_object_weight = no_object_weight
        self.focal_alpha = focal_alpha
        self.focal_gamma = focal_gamma
        self.auxiliary = auxiliary
        shared = (field.name for field in dataclasses.fields(HungarianMatcher))
        self.matcher = matcher or HungarianMatcher(**{name: getattr(self, name) for name in shared})
        if self.matcher.class_loss != class_loss:
            raise ValueError(f"The matcher's `class_loss` must be {class_loss!r} too.")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Each image's share of the batch's loss, scaled so that their mean is that loss."""
        sums, counts = self.sums(y_true, y_pred), self.counts(y_true, ops.shape(y_pred)[-2])
        shares = sum(sums[term] / ops.maximum(counts[term], 1.0) for term in sums)
        return shares * ops.cast(ops.shape(y_pred)[0], "float32")

    def counts(self, objects: Tensor, queries: Any) -> dict[str, Tensor]:
        """What each term's sum over the batch is divided by, if that is at least 1."""
        by_image = ops.sum(ops.cast(split_objects(objects)[2], "float32"), axis=1)
        boxes = ops.sum(by_image)
        if self.class_loss == "focal":
            return {"class": boxes, "l1": boxes, "giou": boxes}
        queries = ops.cast(queries, "float32")
        matched = ops.minimum(by_image, queries)
        weights = ops.sum(matched + self.no_object_weight * (queries - matched))
        return {"class": weights, "l1": boxes, "giou": boxes}

    def sums(self, objects: Tensor, predictions: Tensor) -> dict[str, Tensor]:
        """Each weighted term, summed over an image's layers and queries: (batch,)."""
        _check_shapes(objects, predictions)
        if len(predictions.shape) == 3:
            predictions = ops.expand_dims(predictions, 1)
        predictions = predictions if self.auxiliary else predictions[:, -1:]
        batch, layers, queries, width = ops.shape(predictions)
        # The layers are matched together, as one larger batch.
        predictions = ops.reshape(predictions, (batch * layers, queries, width))
        terms = self._terms(ops.repeat(objects, layers, axis=0), ops.cast(predictions, "float32"))
        return {name: ops.sum(ops.reshape(x, (batch, layers)), axis=1) for name, x in terms.items()}

    def _terms(self, objects: Tensor, predictions: Tensor) -> dict[str, Tensor]:
        matches = self.matcher(objects, predictions)
        true, labels, _ = split_objects(objects)
        found = gather_rows(predictions[..., :4], ops.maximum(matches, 0))
        is_matched = ops.cast(matches >= 0, "float32")
        l1 = ops.sum(ops.abs(true - found), axis=-1)
        giou = 1 - generalized_iou(to_corners(true), to_corners(found))
        return {
            "class": self.class_weight * self._class_sums(predictions[..., 4:], labels, matches),
            "l1": self.l1_weight * ops.sum(l1 * is_matched, axis=1),
            "giou": self.giou_weight * ops.sum(giou * is_matched, axis=1),
        }

    def _class_sums(self, logits: Tensor, labels: Tensor, matches: Tensor) -> Tensor:
        _, queries, count = ops.shape(logits)
        is_match = ops.equal(ops.expand_dims(matches, 2), ops.arange(queries, dtype="int32"))
        by_query = ops.sum(ops.where(is_match, ops.expand_dims(labels + 1, 2), 0), axis=1) - 1
        if self.class_loss == "focal":
            is_present = ops.equal(ops.expand_dims(by_query, 2), ops.arange(count, dtype="int32"))
            terms = focal_terms(logits, self.focal_alpha, self.focal_gamma)
            sums, classes = ops.sum(ops.where(is_present, *terms), axis=(1, 2)), count
        else:
            classes = count - 1
            wanted = ops.one_hot(ops.where(by_query < 0, classes, by_query), count)
            losses = -ops.sum(wanted * ops.log_softmax(logits), axis=2)
            sums = ops.sum(losses * ops.where(by_query < 0, self.no_object_weight, 1.0), axis=1)
        return ops.where(ops.any(labels >= classes, axis=1), math.nan, sums)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in OPTIONS}
        return {**super().get_config(), **own, "matcher": dataclasses.asdict(self.matcher)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "matcher": HungarianMatcher(**config["matcher"])})


def as_one_class(objects: Tensor) -> Tensor:
    """(batch, objects, 5) with every label 0, which is what two-stage proposals are scored on."""
    return ops.concatenate([objects[..., :4], ops.minimum(objects[..., 4:], 0.0)], axis=-1)


def _check_shapes(objects: Tensor, predictions: Tensor) -> None:
    if len(objects.shape) != 3 or objects.shape[-1] not in (5, None):
        raise ValueError(f"The objects must be (batch, objects, 5); got {tuple(objects.shape)}.")
    if len(predictions.shape) not in (3, 4) or predictions.shape[-1] < 5:
        raise ValueError(
            "The predictions must be (batch, [layers,] queries, 4 + logits); "
            f"got {tuple(predictions.shape)}."
        )
