"""What `explain` returns."""

import dataclasses
import html
import os
from typing import Any

import numpy as np
from PIL import Image

from keras_transformers.errors import UserError
from keras_transformers.plots import pages
from keras_transformers.storage import staged, user_path, write_text

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")


@dataclasses.dataclass(frozen=True)
class Explanation:
    """A notebook displays it. docs/explain.md lists each task's arrays.

    Attributes:
        result: What `predict` gives for the input.
        arrays: The attention, by name.
        view: A picture; or, for a translation, a self-contained HTML page.
    """

    result: dict[str, Any]
    arrays: dict[str, np.ndarray] = dataclasses.field(repr=False)
    view: Image.Image | str = dataclasses.field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a page (`.html`), a picture (`.png` or `.jpg`) or the arrays (`.npz`)."""
        file, view = user_path(path), self.view
        suffixes = (".html", ".npz", *(() if isinstance(view, str) else PICTURE_SUFFIXES))
        if (suffix := file.suffix.lower()) not in suffixes:
            raise UserError(f"Cannot write {file}: its name must end in {' or '.join(suffixes)}.")
        if suffix == ".npz":
            with staged(file) as draft, draft.open("wb") as stream:
                np.savez_compressed(stream, **self.arrays)  # type: ignore[arg-type]
        elif isinstance(view, str):
            write_text(file, view)
        elif suffix == ".html":
            title = os.path.split(self.result["input"])[1]
            write_text(file, pages.page(title, pages.picture(view, "What the model attends to")))
        else:
            with staged(file) as draft:
                view.save(draft, quality=92, subsampling=0)

    def _repr_png_(self) -> bytes | None:
        return None if isinstance(self.view, str) else pages.encoded(self.view, "PNG")

    def _repr_html_(self) -> str | None:
        if not isinstance(self.view, str):
            return None
        # The frame keeps the page's script and styles away from the notebook's.
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.view)}"></iframe>'
