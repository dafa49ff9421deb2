"""A value against the steps of a run, as SVG."""

from collections.abc import Mapping

import numpy as np

from keras_transformers.plots.pages import element

LEFT, RIGHT, TOP, BOTTOM = 64, 312, 28, 168
MOST_POINTS, MOST_DOTS = 150, 30


def curve(title: str, by_step: Mapping[int, float], last_step: int) -> str:
    """In a long run, each point is the mean of its neighbours."""
    rows = np.array(sorted(by_step.items()))
    means = [part.mean(axis=0) for part in np.array_split(rows, min(len(rows), MOST_POINTS))]
    steps, values = np.array(means)[:, 0], np.array(means)[:, 1]
    least, most = values.min(), values.max()
    if least == most:
        least, most = least - (abs(least) or 1) / 10, most + (abs(most) or 1) / 10
    xs = np.interp(steps, (0, last_step), (LEFT, RIGHT)).round(1)
    ys = np.interp(values, (least, most), (BOTTOM, TOP)).round(1)

    def label(x: float, y: float, text: str, anchor: str = "end") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{element("tspan", text)}</text>'

    parts = [label(LEFT, 14, title, "start"), label(RIGHT, BOTTOM + 16, f"step {last_step:,}")]
    for y, value in zip(np.linspace(BOTTOM, TOP, 3), np.linspace(least, most, 3), strict=True):
        parts += [f'<line x1="{LEFT}" x2="{RIGHT}" y1="{y}" y2="{y}"/>']
        parts += [label(LEFT - 6, y + 4, f"{value:.0f}" if 100 < value < 1e6 else f"{value:.3g}")]
    points = list(zip(xs, ys, strict=True))
    parts += [f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}"/>']
    if len(points) <= MOST_DOTS:
        parts += [f'<circle cx="{x}" cy="{y}" r="2.5"/>' for x, y in points]
    return f'<svg class="curve" viewBox="0 0 328 196" role="img">{"".join(parts)}</svg>'
