"""The images that users hand to `predict`, in whatever form, as encoded bytes."""

import functools
import glob
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from keras_transformers.data.folders import images_under, is_visible
from keras_transformers.data.inputs import Input, refused
from keras_transformers.errors import UserError
from keras_transformers.remote import RemotePath
from keras_transformers.storage import read_bytes, user_path


def image_inputs(inputs: Any) -> list[Input]:
    """One or many of: a file, a folder, a glob, encoded bytes, a uint8 array, a Pillow image."""
    is_one_array = hasattr(inputs, "ndim") and inputs.ndim in (2, 3) and inputs.dtype != object
    if is_one_array or isinstance(inputs, str | os.PathLike | bytes | bytearray | Image.Image):
        inputs = [inputs]
    found = []
    for position, item in enumerate(inputs):
        if isinstance(item, str | os.PathLike):
            found += _files(item)
        else:
            name = f"input {position}"
            found.append(Input(name, functools.partial(_encode, item, name)))
    return found


def _files(pattern: str | os.PathLike[str]) -> list[Input]:
    text = os.fspath(pattern)
    try:
        files = _matches(user_path(pattern))
    except UserError as error:
        return [refused(text, error)]
    except OSError as error:
        return [refused(text, UserError(f"Cannot read {text}: {error.strerror}."))]
    if files is None:
        return [Input(text, functools.partial(read_bytes, user_path(pattern)))]

    found = [Input(str(file), functools.partial(read_bytes, file)) for file in files]
    return found or [refused(text, UserError(f"No images found at {text}."))]


def _matches(path: Path) -> list[Path] | None:
    """A folder's images or a pattern's files. None for what names one file."""
    if path.is_dir():
        return images_under(path)
    if path.exists() or not glob.has_magic(str(path)):
        return None
    # A folder such as `photos [2024]` is no pattern.
    base = next(parent for parent in path.parents if parent.is_dir())
    rest = str(path.relative_to(base))
    if isinstance(base, RemotePath):
        matches = [*map(user_path, tf.io.gfile.glob(str(path)))]
    else:
        matches = [base / name for name in glob.glob(rest, root_dir=base, recursive=True)]  # noqa: PTH207
    return sorted(match for match in matches if match.is_file() and is_visible(match.name))


def _encode(item: Any, name: str) -> bytes:
    """Pixels go through a lossless file, so that every input meets the one decoding rule."""
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if not isinstance(item, Image.Image):
        item = _from_array(np.asarray(item), name)
    try:
        image = ImageOps.exif_transpose(item)
    except OSError as error:
        raise UserError(f"{name} is damaged: {error}") from error
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    encoded = io.BytesIO()
    image.convert("RGB").save(encoded, "BMP")
    return encoded.getvalue()


def _from_array(pixels: np.ndarray, name: str) -> Image.Image:
    if pixels.dtype != np.uint8:
        raise UserError(
            f"{name} has dtype {pixels.dtype}, which leaves its range unclear. "
            "Pass uint8 pixels from 0 to 255."
        )
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (
        pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] in (3, 4))
    ):
        raise UserError(f"{name} has shape {pixels.shape}; an image is (height, width, 3).")
    return Image.fromarray(pixels)


def synthetic_images(count: int) -> list[bytes]:
    """Seeded JPEGs with detail at every scale, for checks and timings when there is no data."""
    random, images = np.random.default_rng(0), []
    for index in range(count):
        size = (480, 360) if index % 2 else (360, 480)
        layers = [
            Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)).resize(size)
            for cells in (3, 9, 27, 81)
        ]
        pixels = np.average([np.asarray(layer) for layer in layers], 0, weights=(8, 4, 2, 1))
        encoded = io.BytesIO()
        Image.fromarray(pixels.astype(np.uint8)).save(encoded, "JPEG", quality=90)
        images.append(encoded.getvalue())
    return images
