"""Checks the size that an annotation gives against its image, and turns boxes upright with it."""

import math
from pathlib import Path

import numpy as np

from keras_transformers.data.image_headers import Header
from keras_transformers.errors import UserError


def upright_boxes(
    path: Path,
    header: Header,
    corners: np.ndarray,
    stated: tuple[float, float] | None,
    source: Path,
) -> np.ndarray:
    """`corners`, (n, 4), as shares of the upright image.

    Boxes are taken to be drawn on the upright image, unless the `stated` size shows otherwise.
    """
    size = header.upright
    height, width = stated or size
    shares = corners / [width, height, width, height]
    if stated in (None, (1, 1)) or _same_proportions((height, width), size):
        return shares
    if header.orientation >= 5 and _same_proportions((height, width), header.stored):
        return _turned(shares, header.orientation)
    raise UserError(
        f"{source} has boxes for an image of {width:g}x{height:g} pixels, and {path} is "
        f"{size[1]}x{size[0]}. Was the image cropped or rotated after it was labelled?"
    )


def _same_proportions(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """A copy that was only scaled keeps its boxes."""
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=0.01)


def _turned(shares: np.ndarray, orientation: int) -> np.ndarray:
    """Orientations 5 to 8 swap the axes, then mirror nothing, x, both or y."""
    x, y = shares[:, 1::2], shares[:, 0::2]
    x = 1 - x[:, ::-1] if orientation in (6, 7) else x
    y = 1 - y[:, ::-1] if orientation in (7, 8) else y
    return np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], axis=1)
