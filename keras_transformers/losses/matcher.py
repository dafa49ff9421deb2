"""The bipartite matching of predictions to objects: section 3.1 of the DETR paper."""

import dataclasses

from keras import ops

from keras_transformers.layers.base import Tensor, check_choice, gather_rows
from keras_transformers.losses.assignment import linear_assignment
from keras_transformers.losses.boxes import generalized_iou, to_corners

CLASS_LOSSES = ("softmax", "focal")


def split_objects(objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(batch, objects, 5) -> the boxes, the labels and which rows are not padding.

    Padding has a negative label or a box without area. It comes back as a harmless box of class 0.
    """
    objects = ops.cast(objects, "float32")
    is_object = (objects[..., 4] >= 0) & (objects[..., 2] > 0) & (objects[..., 3] > 0)
    boxes = ops.where(ops.expand_dims(is_object, -1), objects[..., :4], 0.5)
    return boxes, ops.cast(ops.where(is_object, objects[..., 4], 0.0), "int32"), is_object


def focal_terms(logits: Tensor, alpha: float, gamma: float) -> tuple[Tensor, Tensor]:
    """The focal loss of each logit if its class is there, and if it is not."""
    present = alpha * ops.sigmoid(-logits) ** gamma * ops.softplus(-logits)
    return present, (1 - alpha) * ops.sigmoid(logits) ** gamma * ops.softplus(logits)


@dataclasses.dataclass(frozen=True)
class HungarianMatcher:
    """Finds the query that each object costs least with. No gradient passes through it.

    Args:
        class_loss: With "softmax", the last logit is "no object" and a class costs minus its
            probability. With "focal", every logit is a class's sigmoid.
        class_weight, l1_weight, giou_weight: The three costs' weights.
        focal_alpha, focal_gamma: The focal cost's parameters.

    Example:
        >>> objects = keras.ops.array([[[0.7, 0.7, 0.2, 0.2, 0], [0, 0, 0, 0, -1]]])
        >>> found = keras.ops.array([[[0.2, 0.2, 0.1, 0.1, 0, 0], [0.7, 0.6, 0.2, 0.2, 0, 0]]])
        >>> keras.ops.convert_to_numpy(HungarianMatcher()(objects, found)).tolist()
        [[1, -1]]
    """

    class_loss: str = "softmax"
    class_weight: float = 1.0
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0

    def __post_init__(self) -> None:
        check_choice("class_loss", self.class_loss, CLASS_LOSSES)

    def __call__(self, objects: Tensor, predictions: Tensor) -> Tensor:
        """Each object's query, int32 (batch, objects); -1 for padding, or if queries run out.

        Args:
            objects: (batch, objects, 5): centre x, centre y, width, height, then the label.
            predictions: (batch, queries, 4 + logits): such a box, then the logits.
        """
        return linear_assignment(self.costs(objects, predictions), split_objects(objects)[2])

    def costs(self, objects: Tensor, predictions: Tensor) -> Tensor:
        """Of each pair, in float32: (batch, objects, queries)."""
        predictions = ops.stop_gradient(ops.cast(predictions, "float32"))
        boxes, labels, _ = split_objects(objects)
        logits = predictions[..., 4:]
        labels = ops.minimum(labels, logits.shape[-1] - 1)
        if self.class_loss == "softmax":
            by_class = -gather_rows(ops.swapaxes(ops.softmax(logits), 1, 2), labels)
        else:
            own_logits = gather_rows(ops.swapaxes(logits, 1, 2), labels)
            present, absent = focal_terms(own_logits, self.focal_alpha, self.focal_gamma)
            by_class = present - absent
        true, found = ops.expand_dims(boxes, 2), ops.expand_dims(predictions[..., :4], 1)
        l1 = sum(ops.abs(true[..., axis] - found[..., axis]) for axis in range(4))
        giou = generalized_iou(to_corners(true), to_corners(found))
        return self.class_weight * by_class + self.l1_weight * l1 - self.giou_weight * giou
