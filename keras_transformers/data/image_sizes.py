"""Checks the size that an annotation gives against its image, and turns boxes upright with it."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from keras_transformers.data.decoding import UNREADABLE
from keras_transformers.data.exif import ORIENTATION_TAG, UPRIGHT
from keras_transformers.errors import UserError


def upright_boxes(
    path: Path, corners: np.ndarray, stated: tuple[float, float] | None, source: Path
) -> tuple[tuple[int, int], np.ndarray]:
    """The upright image's (height, width), and `corners`, (n, 4), as shares of it.

    Boxes are taken to be drawn on the upright image, unless the `stated` size shows otherwise.
    """
    stored, orientation = stored_size(path)
    size = stored[::-1] if orientation >= 5 else stored
    height, width = stated or size
    shares = corners / [width, height, width, height]
    if stated in (None, (1, 1)) or _same_proportions((height, width), size):
        return size, shares
    if orientation >= 5 and _same_proportions((height, width), stored):
        return size, _turned(shares, orientation)
    raise UserError(
        f"{source} has boxes for an image of {width:g}x{height:g} pixels, and {path} is "
        f"{size[1]}x{size[0]}. Was the image cropped or rotated after it was labelled?"
    )


def stored_size(path: Path) -> tuple[tuple[int, int], int]:
    """The (height, width) before any rotation, and the EXIF orientation."""
    try:
        with Image.open(path) as image:
            # Without an EXIF block among its first chunks, Pillow would decode a whole PNG to look.
            has_exif = image.format != "PNG" or "exif" in image.info
            orientation = image.getexif().get(ORIENTATION_TAG, UPRIGHT) if has_exif else UPRIGHT
            return (image.height, image.width), orientation if orientation in range(9) else UPRIGHT
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is too large: {error}") from error
    except OSError as error:
        cause = f"cannot be read: {error.strerror}." if error.strerror else UNREADABLE
        raise UserError(f"{path} {cause}") from error


def _same_proportions(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """A copy that was only scaled keeps its boxes."""
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=0.01)


def _turned(shares: np.ndarray, orientation: int) -> np.ndarray:
    """Orientations 5 to 8 swap the axes, then mirror nothing, x, both or y."""
    x, y = shares[:, 1::2], shares[:, 0::2]
    x = 1 - x[:, ::-1] if orientation in (6, 7) else x
    y = 1 - y[:, ::-1] if orientation in (7, 8) else y
    return np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], axis=1)
