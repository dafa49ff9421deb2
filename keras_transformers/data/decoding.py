"""The one rule by which image files become pixels, in training and in serving."""

import tensorflow as tf

from keras_transformers.data import exif
from keras_transformers.data.raw_bytes import bytes_at, has, number_at

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif")
UNREADABLE = "is damaged, or is not a JPEG, PNG, WebP, GIF or 8-, 24- or 32-bit BMP image."


@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def decode_image(encoded: tf.Tensor) -> tf.Tensor:
    """A file's bytes -> upright RGB pixels, uint8 (height, width, 3).

    The content decides the format. Alpha is dropped, as in the pretrained models' pipelines,
    and a GIF gives its first frame.
    """

    def jpeg() -> tf.Tensor:
        # The default, fast transform is several grey levels away from other decoders.
        return tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")

    def webp() -> tf.Tensor:
        # The WebP decoder refuses to change the number of channels.
        return tf.io.decode_image(encoded, channels=0, expand_animations=False)[..., :3]

    def palette_bmp() -> tf.Tensor:
        # The BMP decoder gives the indices as grey levels. The BGRA palette follows the header.
        table = bytes_at(encoded, 14 + number_at(encoded, 14, 4, True), 1024) + b"\0" * 1024
        palette = tf.reshape(tf.io.decode_raw(table, tf.uint8)[:1024], (256, 4))
        indices = tf.cast(tf.io.decode_bmp(encoded)[..., 0], tf.int32)
        return tf.gather(tf.gather(palette, [2, 1, 0], axis=1), indices)

    def other() -> tf.Tensor:
        return tf.io.decode_image(encoded, channels=3, expand_animations=False)

    is_palette_bmp = has(encoded, 0, b"BM") & has(encoded, 28, b"\x08\x00")
    decoders = [
        (exif.is_jpeg(encoded), jpeg),
        (exif.is_webp(encoded), webp),
        (is_palette_bmp, palette_bmp),
    ]
    pixels = tf.case(decoders, default=other)
    return _upright(tf.ensure_shape(pixels, (None, None, 3)), exif.orientation(encoded))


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
        message = tf.strings.join(["<<", name, f" {UNREADABLE}>>"])
        with tf.control_dependencies([tf.Assert(tf.strings.length(name) < 0, [message])]):
            return tf.zeros((1, 1, 3), tf.uint8)

    decoded = tf.data.Dataset.from_tensors(encoded).map(decode_image).ignore_errors()
    refusal = tf.data.Dataset.from_tensors(name).map(refuse)
    return decoded.concatenate(refusal).take(1).get_single_element()


def named_file_message(error: tf.errors.OpError) -> str | None:
    """The sentence from `decode_or_name` inside a TensorFlow error, if that is the cause."""
    before, found, _ = error.message.partition(f"{UNREADABLE}>>")
    return before.rpartition("<<")[2] + UNREADABLE if found else None
