"""Reads a mask file as the data set's own values, lined up with its image."""

from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageOps

from keras_transformers.data.image_headers import File, Header
from keras_transformers.errors import UserError, listing

type Colours = Mapping[tuple[int, ...], int]
"""(red, green, blue) -> the value that the colour stands for."""

LARGEST_VALUE = 2**16 - 1
# Of Pillow's other formats, one is read by running Ghostscript.
FORMATS = ("PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG")
# What makes an image upright, for the EXIF orientations that swap its sides.
TURNS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    5: np.transpose,
    6: lambda values: np.rot90(values, -1),
    7: lambda values: np.rot90(values, 2).T,
    8: np.rot90,
}


def read_mask(path: File, image: File, header: Header, colours: Colours) -> np.ndarray:
    """Integers of the upright image's (height, width).

    A mask is taken to be drawn on the upright image, unless its size shows otherwise.
    """
    values = _matlab_values(path) if str(path).lower().endswith(".mat") else _values(path, colours)
    if values.shape == (upright := header.upright):
        return values
    if header.orientation in TURNS and values.shape == header.stored:
        return TURNS[header.orientation](values)
    raise UserError(
        f"{path} is {values.shape[1]}x{values.shape[0]} pixels, and its image, {image}, is "
        f"{upright[1]}x{upright[0]}. A mask must have its image's size."
    )


def _values(path: File, colours: Colours) -> np.ndarray:
    try:
        with path.open("rb") as content, Image.open(content, formats=FORMATS) as file:
            if file.format in ("JPEG", "MPO"):
                raise UserError(f"{path} is a JPEG, which blurs class values. Save masks as PNG.")
            mask = ImageOps.exif_transpose(file)
    except UserError:
        raise
    except (OSError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged, or is not a mask that can be read: {error}") from error

    if mask.mode == "P" and colours:
        # Programs that shrink PNGs turn colours into a palette, in any order.
        palette = np.resize(np.array(mask.getpalette() or [0], "uint8"), (256, 3))
        used = np.flatnonzero(mask.histogram()).tolist()
        if any(colours.get(tuple(palette[index].tolist()), index) != index for index in used):
            return _through_table(palette[np.asarray(mask)], colours, path)
    if mask.mode in ("RGB", "RGBA"):
        return _through_table(np.asarray(mask)[..., :3], colours, path)
    values = np.asarray(mask.getchannel(0) if len(mask.getbands()) > 1 else mask)
    if values.dtype.kind == "u":
        return values
    if not (np.all(values % 1 == 0) and values.min() >= 0 and values.max() <= LARGEST_VALUE):
        raise UserError(f"{path} must hold whole numbers from 0 to {LARGEST_VALUE}.")
    return values.astype("uint16")


def _through_table(pixels: np.ndarray, colours: Colours, path: File) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels.astype("int32"), -1, 0)
    codes = red << 16 | green << 8 | blue
    values = np.full(codes.shape, -1, "int32")
    for (r, g, b), value in colours.items():
        values[codes == r << 16 | g << 8 | b] = value
    if values.min() >= 0:
        return values
    if not colours and np.array_equal(red, green) and np.array_equal(red, blue):
        return red
    unknown = [
        (int(x) >> 16, int(x) >> 8 & 255, int(x) & 255) for x in np.unique(codes[values < 0])
    ]
    cause = (
        "that are not in the colour table. Was it resized or drawn with smooth edges?"
        if colours
        else "and the data set has no colour table. Add a classes.txt with a line "
        "`name red green blue` for each class, or save the masks as class indices."
    )
    raise UserError(f"{path} is a colour mask with the colours {listing(unknown, 5)}, {cause}")


def _matlab_values(path: File) -> np.ndarray:
    # Imported here, since it takes a while and only Pascal Context needs it.
    import scipy.io

    try:
        with path.open("rb") as file:
            return scipy.io.loadmat(file)["LabelMap"].astype("uint16")
    except (OSError, ValueError, KeyError, scipy.io.matlab.MatReadError) as error:
        raise UserError(f"{path} is not a MATLAB file with a LabelMap: {error}") from error
