"""Reads an image's EXIF orientation in TensorFlow ops, so that a SavedModel can do it too."""

import tensorflow as tf

from keras_transformers.data.raw_bytes import bytes_at, has, number_at, walk

UPRIGHT = 1
ORIENTATION_TAG = 0x0112
EXIF_PREFIX = b"Exif\0\0"


def orientation(encoded: tf.Tensor) -> tf.Tensor:
    """A JPEG, PNG or WebP file's bytes -> its orientation, 1 to 8. Absent or damaged gives 1."""
    block = tf.case(
        [
            (is_jpeg(encoded), lambda: _jpeg_block(encoded)),
            (has(encoded, 1, b"PNG"), lambda: _png_block(encoded)),
            (is_webp(encoded), lambda: _webp_block(encoded)),
        ],
        default=lambda: tf.constant(b""),
    )
    prefix = tf.where(has(block, 0, EXIF_PREFIX), len(EXIF_PREFIX), 0)
    return _tiff_orientation(bytes_at(block, prefix, tf.strings.length(block)))


def is_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    return has(encoded, 0, b"\xff\xd8")


def is_webp(encoded: tf.Tensor) -> tf.Tensor:
    return has(encoded, 8, b"WEBP")


def _jpeg_block(data: tf.Tensor) -> tf.Tensor:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return has(data, at, b"\xff\xe1") & has(data, at + 4, EXIF_PREFIX)

    def is_other_header(at: tf.Tensor) -> tf.Tensor:
        return has(data, at, b"\xff") & ~has(data, at, b"\xff\xda") & ~is_exif(at)

    def segment_size(at: tf.Tensor) -> tf.Tensor:
        is_fill_byte = has(data, at, b"\xff\xff")
        return tf.where(
            is_fill_byte, tf.constant(1, tf.int64), 2 + number_at(data, at + 2, 2, False)
        )

    at = walk(data, 2, is_other_header, segment_size)
    return tf.where(is_exif(at), bytes_at(data, at + 4, segment_size(at) - 4), b"")


def _png_block(data: tf.Tensor) -> tf.Tensor:
    at = walk(
        data,
        8,
        lambda at: ~has(data, at + 4, b"eXIf"),
        lambda at: 12 + number_at(data, at, 4, False),
    )
    return bytes_at(data, at + 8, number_at(data, at, 4, False))


def _webp_block(data: tf.Tensor) -> tf.Tensor:
    at = walk(
        data,
        12,
        lambda at: ~has(data, at, b"EXIF"),
        # Chunks are padded to an even size.
        lambda at: 8 + (number_at(data, at + 4, 4, True) + 1) // 2 * 2,
    )
    return bytes_at(data, at + 8, number_at(data, at + 4, 4, True))


def _tiff_orientation(tiff: tf.Tensor) -> tf.Tensor:
    little_endian = has(tiff, 0, b"II")
    directory = number_at(tiff, 4, 4, little_endian)
    entries = bytes_at(tiff, directory + 2, 12 * number_at(tiff, directory, 2, little_endian))
    at = walk(
        entries,
        0,
        lambda at: number_at(entries, at, 2, little_endian) != ORIENTATION_TAG,
        lambda at: 12,
    )
    is_long = number_at(entries, at + 2, 2, little_endian) == 4
    short, long = (number_at(entries, at + 8, size, little_endian) for size in (2, 4))
    value = tf.cast(tf.where(is_long, long, short), tf.int32)
    return tf.where((value >= 1) & (value <= 8), value, UPRIGHT)
