"""Attention over a photograph, in captioned panels."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

PANEL_SIDE, MOST_PANELS, MOST_COLUMNS = 448, 12, 4
CAPTION_HEIGHT, GAP = 26, 6
# From no attention to the most; and how far the photograph is dimmed at each.
HEAT = np.array([(10, 5, 40), (150, 30, 110), (245, 120, 30), (255, 245, 150)])
OPACITIES = (0.6, 0.55, 0.65, 0.85)
LEVEL_COLOURS = ("#ffe119", "#ff5fa2", "#3cd8ff", "#6dff6b", "#ff8c1a", "#c79bff")

Legend = Sequence[tuple[str, str]]
"""Names, and their colours."""


def panel(pixels: np.ndarray) -> Image.Image:
    """uint8 (height, width, 3), at the size of one panel."""
    scale = PANEL_SIDE / max(pixels.shape[:2])
    return Image.fromarray(pixels).resize([max(round(scale * x), 1) for x in pixels.shape[1::-1]])


def caption(label: str, score: float) -> str:
    return f"{label.partition(',')[0]} {score:.2f}"


def with_heat(photograph: Image.Image, heat: np.ndarray) -> Image.Image:
    """`heat` is float32 (rows, columns), over the whole photograph. Its range fills the colours."""
    spread = np.asarray(Image.fromarray(heat).resize(photograph.size, Image.Resampling.BILINEAR))
    # A few tokens serve the others as scratch space, and would outshine all the rest.
    least, most = np.percentile(spread, [0, 99.5])
    places = (spread - least) / max(most - least, 1e-12) * (len(HEAT) - 1)
    *channels, opacity = (np.interp(places, range(len(HEAT)), x) for x in (*HEAT.T, OPACITIES))
    colours, mask = (
        Image.fromarray(x.astype("uint8")) for x in (np.dstack(channels), 255 * opacity)
    )
    return Image.composite(colours, photograph, mask)


def with_points(photograph: Image.Image, points: np.ndarray, weights: np.ndarray) -> Image.Image:
    """Shares of the photograph, (heads, levels, points, 2). A dot's area goes by its weight."""
    picture = ImageOps.grayscale(photograph).point(lambda grey: 0.6 * grey).convert("RGB")
    pen = ImageDraw.Draw(picture)
    # The small dots come last, so that the large ones hide none.
    for at in sorted(np.ndindex(weights.shape), key=lambda at: -weights[at]):
        radius = 1.5 + 4 * math.sqrt(weights[at] / weights.max())
        colour = LEVEL_COLOURS[at[1] % len(LEVEL_COLOURS)]
        pen.circle((points[at] * picture.size).tolist(), radius, fill=colour, outline="black")
    return picture


def level_legend(levels: int) -> list[tuple[str, str]]:
    names = ["level 0, the finest", *(f"level {level}" for level in range(1, levels))]
    return [(name, LEVEL_COLOURS[at % len(LEVEL_COLOURS)]) for at, name in enumerate(names)]


def with_box(picture: Image.Image, box: Sequence[float], scale: float) -> Image.Image:
    ImageDraw.Draw(picture).rectangle([scale * at for at in box], outline="white", width=2)
    return picture


def side_by_side(panels: Sequence[tuple[str, Image.Image]], legend: Legend = ()) -> Image.Image:
    """Pictures of one size, each under its caption."""
    rows = math.ceil(len(panels) / MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    width, height = panels[0][1].width + GAP, panels[0][1].height + CAPTION_HEIGHT
    font = ImageFont.load_default(size=15)
    starts = np.cumsum([0, *(math.ceil(font.getlength(name)) + 36 for name, _ in legend)])
    size = max(columns * width - GAP, starts[-1]), rows * height + CAPTION_HEIGHT * bool(legend)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for at, (text, picture) in enumerate(panels):
        left, top = at % columns * width, at // columns * height
        line = " ".join(text.split())[: width // 8]
        pen.text((left + 2, top + CAPTION_HEIGHT / 2), line, "black", font, anchor="lm")
        sheet.paste(picture, (left, top + CAPTION_HEIGHT))
    middle = rows * height + CAPTION_HEIGHT / 2
    for left, (name, colour) in zip(starts, legend, strict=False):
        pen.circle((left + 8, middle), 6, fill=colour, outline="black")
        pen.text((left + 20, middle), name, "black", font, anchor="lm")
    return sheet
