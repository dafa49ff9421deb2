"""What can be told of an image without decoding it: its size, and whether it was cut short."""

import dataclasses
import os
import struct
from pathlib import Path

import tensorflow as tf
from PIL import Image

from keras_transformers.data.decoding import DAMAGED, TOO_LARGE, decode_image
from keras_transformers.data.exif import ORIENTATION_TAG, UPRIGHT, orientation
from keras_transformers.data.records import RecordBytes
from keras_transformers.errors import UserError
from keras_transformers.limits import LONGEST_SIDE, MOST_PIXELS

type File = Path | RecordBytes

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")
LONGEST_EXIF = 2**16


@dataclasses.dataclass(frozen=True, slots=True)
class Header:
    """`stored` is the (height, width) before any rotation by the EXIF `orientation`."""

    stored: tuple[int, int]
    orientation: int
    ends_properly: bool

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation >= 5 else self.stored

    @property
    def pixels(self) -> int:
        return self.stored[0] * self.stored[1]


def read_header(path: File) -> Header:
    try:
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            size = image.height, image.width
            if size[0] * size[1] > MOST_PIXELS or max(size) > LONGEST_SIDE:
                raise Image.DecompressionBombError
            length = file.seek(0, os.SEEK_END)
            file.seek(max(length - (LONGEST_EXIF if image.format == "PNG" else 8), 0))
            end = file.read()
            if b"eXIf" in end and "exif" not in image.info:
                # It follows the pixels, where Pillow finds it only by decoding them.
                image.load()
            # Pillow has read the whole of a WebP file.
            ends_properly = image.format == "WEBP" or end.endswith(ENDINGS)
            return Header(size, _orientation(image.info.get("exif")), ends_properly)
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} {TOO_LARGE}.") from error
    except (OSError, SyntaxError, ValueError) as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"Cannot read {path}: {cause}.") from None
    return _by_decoding(path)


def _by_decoding(path: File) -> Header:
    """Pillow refuses some files for their metadata. What `predict` takes, training must."""
    encoded = tf.constant(path.read_bytes())
    try:
        height, width, _ = decode_image(encoded).shape
    except tf.errors.InvalidArgumentError:
        raise UserError(f"{path} {DAMAGED}.") from None
    turn = int(orientation(encoded))
    return Header((width, height) if turn >= 5 else (height, width), turn, ends_properly=True)


def _orientation(block: bytes | None) -> int:
    """Not by `getexif`, which also heeds XMP and text chunks, as `decode_image` does not."""
    exif = Image.Exif()
    try:
        exif.load(block or b"")
        value = exif.get(ORIENTATION_TAG)
    except SyntaxError, TypeError, ValueError, struct.error:
        return UPRIGHT
    return int(value) if value and value in range(9) else UPRIGHT
