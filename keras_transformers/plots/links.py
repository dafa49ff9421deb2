"""A page on which attention joins the words of a translation."""

import base64
import json
from collections.abc import Mapping, Sequence

import numpy as np

from keras_transformers.data.vocabulary import WORD_START
from keras_transformers.plots import pages

CONTROLS = """<p>
<label>Attention <select id="kind"></select></label>
<label>Layer <select id="layer"></select></label>
<label>Head <select id="head"></select></label>
</p>
<p>Each word on the left attends to those on the right. Point at one to see only its links.</p>
<div id="links"><ol id="queries"></ol><svg id="lines"></svg><ol id="keys"></ol></div>"""


def links_page(
    sentence: str,
    translation: str,
    source: Sequence[str],
    target: Sequence[str],
    weights: Mapping[str, np.ndarray],
) -> str:
    """`weights` may have `encoder`, `decoder` and `cross`, each (layers, heads, queries, keys)."""
    source, target = [*map(_shown, source)], [*map(_shown, target)]
    sides = {
        "encoder": (source, source),
        # To write a piece, the decoder reads those before it.
        "decoder": (target, ["<start>", *target[:-1]]),
        "cross": (target, source),
    }
    data = {
        kind: {
            **dict(zip(("queries", "keys"), sides[kind], strict=True)),
            "shape": values.shape,
            "weights": base64.b64encode(np.rint(255 * values).astype("uint8").tobytes()).decode(),
        }
        for kind, values in weights.items()
    }
    # Only "<" can end a script early.
    stored = json.dumps(data).replace("<", "\\u003c")
    return pages.page(
        sentence,
        pages.element("p", translation),
        CONTROLS,
        f'<script id="data" type="application/json">{stored}</script>',
        f"<script>\n{pages.asset('links.js')}</script>",
    )


def _shown(piece: str) -> str:
    """A dot marks a piece that goes on with the word before."""
    is_whole = piece.startswith(WORD_START) or piece == "<end>"
    return piece.removeprefix(WORD_START) if is_whole else f"\N{MIDDLE DOT}{piece}"
