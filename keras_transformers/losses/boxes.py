"""Box geometry. Every function takes and gives tensors whose last axis holds the coordinates."""

from keras import ops

from keras_transformers.layers.base import Tensor

# Keeps a box without area from dividing by zero, and is far below one pixel of any image.
LEAST_AREA = 1e-12


def to_corners(boxes: Tensor) -> Tensor:
    """(centre x, centre y, width, height) -> (x0, y0, x1, y1)."""
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    return ops.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def to_centres(boxes: Tensor) -> Tensor:
    """(x0, y0, x1, y1) -> (centre x, centre y, width, height)."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    return ops.concatenate([(starts + ends) / 2, ends - starts], axis=-1)


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """The GIoU of boxes given by their corners, (..., 4) -> (...). The two broadcast.

    Example:
        >>> left, right = keras.ops.array([0.0, 0, 1, 1]), keras.ops.array([3.0, 0, 4, 1])
        >>> float(generalized_iou(left, right))
        -0.5
    """
    # Axis by axis, since broadcasting over a last axis of two is slow.
    areas, overlap, hull = [1.0, 1.0], 1.0, 1.0
    for axis in (0, 1):
        starts, ends = ([box[..., at] for box in (first, second)] for at in (axis, axis + 2))
        areas = [area * (end - start) for area, start, end in zip(areas, starts, ends, strict=True)]
        overlap = overlap * ops.relu(ops.minimum(*ends) - ops.maximum(*starts))
        hull = hull * (ops.maximum(*ends) - ops.minimum(*starts))
    union = areas[0] + areas[1] - overlap
    return overlap / ops.maximum(union, LEAST_AREA) - (hull - union) / ops.maximum(hull, LEAST_AREA)
