"""The one rule by which image files become pixels, in training and in serving."""

import tensorflow as tf

from keras_transformers.data import exif, graph_errors, image_extent
from keras_transformers.data.raw_bytes import bytes_at, has, number_at
from keras_transformers.limits import LONGEST_SIDE, MOST_PIXELS

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif")
DAMAGED = "is damaged, or is not a JPEG, PNG, WebP, GIF or 8-, 24- or 32-bit BMP image"
TOO_LARGE = f"has more than {MOST_PIXELS:,} pixels, or a side of over {LONGEST_SIDE:,}"
UNREADABLE = f"{DAMAGED}, or {TOO_LARGE}."


@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def decode_image(encoded: tf.Tensor) -> tf.Tensor:
    """A file's bytes -> upright RGB pixels, uint8 (height, width, 3).

    The content decides the format. Alpha is dropped, as in the pretrained models' pipelines,
    and a GIF gives its first frame.
    """
    encoded = _if_within_limits(image_extent.stated_sides(encoded), encoded)

    def jpeg() -> tf.Tensor:
        content = _if_within_limits(tf.io.extract_jpeg_shape(encoded, tf.int64)[:2], encoded)
        # The default, fast transform is several grey levels away from other decoders.
        return tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")

    def webp() -> tf.Tensor:
        # The WebP decoder refuses to change the number of channels.
        return tf.io.decode_image(encoded, channels=0, expand_animations=False)[..., :3]

    def palette_bmp() -> tf.Tensor:
        # The BMP decoder gives the indices as grey levels. The BGRA palette follows the header.
        table = bytes_at(encoded, 14 + number_at(encoded, 14, 4, True), 1024) + b"\0" * 1024
        palette = tf.reshape(tf.io.decode_raw(table, tf.uint8)[:1024], (256, 4))
        indices = tf.cast(tf.io.decode_bmp(encoded)[..., 0], tf.int32)
        return tf.gather(tf.gather(palette, [2, 1, 0], axis=1), indices)

    def other(content: tf.Tensor = encoded) -> tf.Tensor:
        return tf.io.decode_image(content, channels=3, expand_animations=False)

    def gif() -> tf.Tensor:
        content, sides = image_extent.first_frame(encoded)
        return other(_if_within_limits(sides, content))

    is_palette_bmp = has(encoded, 0, b"BM") & has(encoded, 28, b"\x08\x00")
    decoders = [
        (exif.is_jpeg(encoded), jpeg),
        (exif.is_webp(encoded), webp),
        (is_palette_bmp, palette_bmp),
        (has(encoded, 0, b"GIF8"), gif),
    ]
    pixels = tf.ensure_shape(tf.case(decoders, default=other), (None, None, 3))
    # For a BMP, which is as large as its file, afterwards is soon enough.
    pixels = _if_within_limits(tf.shape(pixels, tf.int64)[:2], pixels)
    return _upright(pixels, exif.orientation(encoded))


def _if_within_limits(sides: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
    fits = (tf.reduce_max(sides) <= LONGEST_SIDE) & (tf.reduce_prod(sides) <= MOST_PIXELS)
    # `tf.Assert` would add a conditional around the op.
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=fits, data=[f"An image {TOO_LARGE}."])]
    ):
        return tf.identity(content)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    pixels = tf.cond(orientation >= 5, lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    # Orientations 1 to 4, and again 5 to 8, mirror nothing, the columns, both axes, the rows.
    mirrors = tf.gather(
        [[False, False], [False, True], [True, True], [True, False]], (orientation - 1) % 4
    )
    axes = tf.reshape(tf.where(mirrors), [-1])
    return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(pixels, axes), lambda: pixels)


def decode_or_name(encoded: tf.Tensor, name: tf.Tensor) -> tf.Tensor:
    """`decode_image` for tf.data, with an error that names the file.

    A decoder cannot say which file it was given, and only a data set can catch its error.
    """

    def refuse(name: tf.Tensor) -> tf.Tensor:
        message = tf.strings.join([graph_errors.START, name, f" {UNREADABLE}", graph_errors.END])
        with tf.control_dependencies([tf.Assert(tf.strings.length(name) < 0, [message])]):
            return tf.zeros((1, 1, 3), tf.uint8)

    decoded = tf.data.Dataset.from_tensors(encoded).map(decode_image).ignore_errors()
    refusal = tf.data.Dataset.from_tensors(name).map(refuse)
    return decoded.concatenate(refusal).take(1).get_single_element()
