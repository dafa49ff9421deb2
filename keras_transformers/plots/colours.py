"""A colour for each class."""

import colorsys

# Steps of this size around the hues keep neighbouring classes apart.
GOLDEN_RATIO = 0.618034
# Classes that are 5, 8 or 13 apart get close hues, and so get different shades.
SHADES = ((0.6, 1.0), (0.95, 0.85), (0.35, 0.8))


def class_colour(class_id: int) -> tuple[int, ...]:
    """Light enough for black text."""
    shade = SHADES[class_id % len(SHADES)]
    return tuple(round(255 * x) for x in colorsys.hsv_to_rgb(class_id * GOLDEN_RATIO % 1, *shade))
