"""KerasCV's images and box dictionaries, as a detector's batches."""

from typing import Any

import tensorflow as tf

from keras_transformers.data.preprocessing import ImageScaling, to_uint8
from keras_transformers.errors import UserError


def batches(
    examples: tf.data.Dataset, box_format: str, scaling: ImageScaling, batch_size: int
) -> tf.data.Dataset:
    """-> ((images, mask), objects)."""
    try:
        from keras_cv import bounding_box
    except ImportError as error:
        raise UserError(
            f"KerasCV does not import: {error}. It needs Keras 3.15; install this package with its "
            "`keras-cv` extra."
        ) from error

    def convert(pixels: Any, boxes: Any, classes: Any) -> tuple:
        pixels, boxes, classes = (
            tf.cast(x.to_tensor() if isinstance(x, tf.RaggedTensor) else x, tf.float32)
            for x in (pixels, boxes, classes)
        )
        pixels, boxes = tf.ensure_shape(pixels, (None, None, 3)), tf.reshape(boxes, (-1, 4))
        corners = bounding_box.convert_format(boxes, box_format, "rel_xyxy", images=pixels)
        start, end = tf.split(tf.clip_by_value(corners, 0, 1), 2, axis=1)
        objects = tf.concat([(start + end) / 2, end - start, classes[:, None]], axis=1)
        image = scaling.normalize(scaling.fit(to_uint8(pixels)))
        # One row of padding, so that a batch without objects still has a shape to match.
        objects = tf.pad(objects, [[0, 1], [0, 0]], constant_values=-1)
        return (image, tf.ones(tf.shape(image)[:2], tf.bool)), tf.ensure_shape(objects, (None, 5))

    parts = examples.map(_parts)
    if parts.element_spec[0].shape.rank == 4:
        parts = parts.unbatch()
    canvas = list(scaling.within or (None, None))
    shapes, padding = (([*canvas, 3], canvas), [None, 5]), ((0.0, False), -1.0)
    return parts.map(convert, tf.data.AUTOTUNE).padded_batch(batch_size, shapes, padding)


# AutoGraph cannot rewrite `match`, and would hide the error's class.
@tf.autograph.experimental.do_not_convert
def _parts(*example: Any) -> tuple:
    match example:
        case [{"images": pixels, "bounding_boxes": {"boxes": boxes, "classes": classes}}]:
            return pixels, boxes, classes
        case [pixels, {"boxes": boxes, "classes": classes}]:
            return pixels, boxes, classes
    raise UserError(
        'Each element must be {"images", "bounding_boxes": {"boxes", "classes"}}, or the pair '
        '(images, {"boxes", "classes"}).'
    )
