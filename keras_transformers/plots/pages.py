"""Self-contained HTML. Every function takes text as text, and gives markup."""

import base64
import html
import importlib.resources
import io
from collections.abc import Iterable, Sequence

from PIL import Image

# A page asks for nothing, whatever finds its way into it.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def asset(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text("utf-8")


def element(tag: str, text: object) -> str:
    # A file's name may hold bytes that are no text.
    return f"<{tag}>{html.escape(str(text).encode(errors='replace').decode())}</{tag}>"


def page(title: str, *body: str) -> str:
    """`body` is markup."""
    head = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<link rel="icon" href="data:,">',
        element("title", title),
        f"<style>\n{asset('page.css')}</style>",
    )
    return "\n".join([*head, element("h1", title), *body, "</html>\n"])


def encoded(image: Image.Image, format: str) -> bytes:
    file = io.BytesIO()
    image.save(file, format, quality=90)
    return file.getvalue()


def picture(image: Image.Image, description: str) -> str:
    content = base64.b64encode(encoded(image, "JPEG")).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/jpeg;base64,{content}">'


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return element("td", f"{value:.4g}" if isinstance(value, float) else value)

    lines = ["".join(element("th", x) for x in headings), *("".join(map(cell, x)) for x in rows)]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"
