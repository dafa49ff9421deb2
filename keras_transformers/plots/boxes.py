"""Labelled boxes on a photograph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_transformers.plots.colours import class_colour


def draw_boxes(pixels: np.ndarray, objects: Sequence[dict[str, Any]]) -> Image.Image:
    """uint8 (height, width, 3), and `objects` as `predict` gives them, best first."""
    picture = Image.fromarray(pixels)
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) / 400, 1)
    font = ImageFont.load_default(size=max(8 * unit, 10))
    for each in reversed(objects):
        pen.rectangle(each["box"], outline=class_colour(each["id"]), width=round(unit))
    # After all the boxes, so that no line crosses a caption.
    for each in reversed(objects):
        caption = f"{' '.join(each['label'].split())} {each['score']:.2f}"
        _, _, width, height = (side + 2 * unit for side in font.getbbox(caption))
        left = max(min(each["box"][0], picture.width - width), 0)
        top = max(each["box"][1] - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=class_colour(each["id"]))
        pen.text((left + unit, top + unit / 2), caption, fill="black", font=font)
    return picture
