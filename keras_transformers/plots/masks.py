"""A mask over its photograph, with a legend."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_transformers.plots.colours import class_colour

OPACITY = 0.6
LONGEST_NAME = 28


def draw_mask(
    pixels: np.ndarray, mask: np.ndarray, classes: Sequence[dict[str, Any]]
) -> Image.Image:
    """uint8 (height, width, 3), class ids (height, width), and `classes` as `predict` gives them.

    The legend is added on the right, so that it hides nothing.
    """
    colours = Image.fromarray(mask)
    colours.putpalette([channel for id in range(256) for channel in class_colour(id)])
    overlay = Image.blend(Image.fromarray(pixels), colours.convert("RGB"), OPACITY)

    unit = max(max(overlay.size) // 45, 11)
    font, line = ImageFont.load_default(size=unit), 3 * unit // 2
    captions = [
        f"{' '.join(each['label'].split())[:LONGEST_NAME]}  {each['share']:.1%}" for each in classes
    ]
    height = max(overlay.height, line * min(len(classes), 12) + unit)
    rows = (height - unit) // line
    column_width = math.ceil(max(map(font.getlength, captions))) + 3 * unit
    width = overlay.width + math.ceil(len(classes) / rows) * column_width
    picture = Image.new("RGB", (width, height), "white")
    picture.paste(overlay)
    pen = ImageDraw.Draw(picture)
    for place, (each, caption) in enumerate(zip(classes, captions, strict=True)):
        left = overlay.width + place // rows * column_width + unit // 2
        top = place % rows * line + unit // 2
        pen.rectangle((left, top, left + unit, top + unit), fill=class_colour(each["id"]))
        pen.text((left + line, top + unit / 2), caption, fill="black", font=font, anchor="lm")
    return picture
