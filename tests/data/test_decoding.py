import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from keras_transformers.data.decoding import decode_image
from keras_transformers.data.exif import orientation
from keras_transformers.data.preprocessing import ImagePreprocessing
from keras_transformers.errors import UserError
from tests.helpers import encode, noise

read_orientation = tf.function(orientation, input_signature=[tf.TensorSpec([], tf.string)])


def pillow(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    return np.asarray(image.convert("RGBA").convert("RGB")).astype(int)


def with_orientation(value, format="JPEG", byte_order=">"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x010F], exif[0x0112] = "a camera maker", value
    return encode(noise(9, 14), format, exif=exif)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("byte_order", "<>")
def test_every_orientation_comes_out_as_in_pillow(format, byte_order):
    for value in range(1, 9):
        content = with_orientation(value, format, byte_order)
        np.testing.assert_array_equal(decode_image(content), pillow(content))


def test_exif_is_found_behind_other_segments_and_not_inside_them():
    decoy = with_orientation(3)
    comment = b"\xff\xfe" + (len(decoy) + 2).to_bytes(2, "big") + decoy
    content = with_orientation(6)
    assert read_orientation(content[:2] + comment + b"\xff" + content[2:]) == 6
    plain = encode(noise(9, 14), "JPEG")
    assert read_orientation(plain[:2] + comment + plain[2:]) == 1


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 10**6))
def test_damaged_headers_give_some_orientation_and_no_error(format, seed):
    random = np.random.default_rng(seed)
    content = np.frombuffer(with_orientation(6, format), "uint8").copy()
    content[random.integers(4, len(content), 40)] = random.choice([0, 255, 128], 40)
    assert 1 <= read_orientation(content[: random.integers(len(content))].tobytes()) <= 8


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGBA")],
        *[
            ("L", "JPEG"),
            ("RGBA", "WEBP"),
            ("RGB", "BMP"),
            ("P", "BMP"),
            ("L", "BMP"),
            ("P", "GIF"),
        ],
    ],
)
def test_colour_modes_come_out_as_in_pillow(mode, format):
    image = Image.fromarray(noise(9, 14)).convert(mode)
    if mode == "RGBA":
        image.putalpha(100)
    content = encode(image, format)
    np.testing.assert_array_equal(decode_image(content), pillow(content))


def test_real_image_forms(shared_data):
    paths = sorted((shared_data / "image-forms").glob("*/*"))
    assert len(paths) == 28
    for path in paths:
        # The two libraries round CMYK to RGB differently.
        limit = 1 if "cmyk" in path.name else 0
        difference = np.abs(decode_image(path.read_bytes()).numpy() - pillow(path.read_bytes()))
        assert difference.max() <= limit, path.name


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["bilinear", "bicubic", "lanczos"]))
def test_stretching_is_pillows(height, width, resample):
    pixels = noise(height, width)
    found = ImagePreprocessing(size=(24, 32), resample=resample).fit(tf.constant(pixels))
    # Axis by axis, because Pillow swaps its two passes for some shapes.
    method = Image.Resampling[resample.upper()]
    expected = Image.fromarray(pixels).resize((32, height), method).resize((32, 24), method)
    # Each of the two passes may round a tie the other way.
    difference = np.abs(found.numpy().astype(int) - np.asarray(expected))
    assert difference.max() <= 2 and difference.mean() < 0.25


@given(st.integers(10, 90), st.integers(10, 90))
def test_the_centre_crop_is_pillows(height, width):
    pixels, shorter = noise(height, width), min(height, width)
    found = ImagePreprocessing(size=(24, 28), resize_to=32).fit(tf.constant(pixels))
    resized = Image.fromarray(pixels).resize((32 * width // shorter, 32 * height // shorter), 2)
    top, left = (resized.height - 24) // 2, (resized.width - 28) // 2
    expected = np.asarray(resized)[top : top + 24, left : left + 28]
    assert np.abs(found.numpy().astype(int) - expected).max() <= 1


def test_normalisation_and_other_sizes():
    steps = ImagePreprocessing(size=(4, 6), resize_to=12, mean=(0.1, 0.2, 0.3), std=(1, 2, 4))
    expected = (noise(4, 6) / 255 - (0.1, 0.2, 0.3)) / (1, 2, 4)
    np.testing.assert_allclose(steps.normalize(tf.constant(noise(4, 6))), expected, atol=1e-6)
    assert steps.at_size((12, 12)).resize_to == 24
    with pytest.raises(UserError, match="does not fit"):
        ImagePreprocessing.parse({"size": (9, 9), "resize_to": 8}, "a file")
