import math

import keras
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_transformers.layers import PositionalEncoding
from keras_transformers.layers.interpolation import RESIZE_METHODS, resize_grid
from tests.helpers import assert_close, normal, numpy

sides = st.integers(2, 12)


@pytest.mark.parametrize("width", [8, 7])
def test_sinusoids_follow_the_papers_formula(width):
    expected = [
        [(math.cos if i % 2 else math.sin)(p / 10000 ** (i // 2 * 2 / width)) for i in range(width)]
        for p in range(50)
    ]
    inputs = normal(2, 50, width)
    assert_close(PositionalEncoding()(inputs), inputs + np.array(expected))
    halves = numpy(PositionalEncoding(interleave=False, add=False)(inputs))[0]
    assert_close(halves, np.hstack([np.array(expected)[:, 0::2], np.array(expected)[:, 1::2]]))


@pytest.mark.parametrize("kind", ["sinusoidal", "learned"])
def test_a_start_index_continues_the_sequence(kind):
    layer, inputs = PositionalEncoding(kind, max_length=9), normal(2, 9, 8)
    for start in (4, keras.ops.array(4)):
        assert_close(layer(inputs[:, 4:], start_index=start), layer(inputs)[:, 4:])


def test_learned_positions_are_never_silently_repeated():
    layer = PositionalEncoding("learned", max_length=4)
    with pytest.raises(ValueError, match="more than `max_length`"):
        layer(normal(1, 5, 8))
    compiled = keras.Sequential([keras.Input((None, 8)), layer])
    compiled.compile(jit_compile=True)
    with pytest.raises(ValueError, match="more than `max_length`"):
        compiled.predict_on_batch(normal(1, 5, 8))


def test_the_sine_grid_is_detrs_and_ignores_padding():
    mask = np.zeros((1, 5, 6), bool)
    mask[:, :3, :4] = True
    layer = PositionalEncoding("sine_2d", add=False)
    found = numpy(layer(normal(1, 5, 6, 8), mask=mask))
    for row, column in np.ndindex(3, 4):
        y, x = (row + 1) / 3 * 2 * math.pi, (column + 1) / 4 * 2 * math.pi
        expected = [f(v / s) for v in (y, x) for s in (1, 100) for f in (math.sin, math.cos)]
        assert_close(found[0, row, column], np.array(expected))
    assert_close(found[:, :3, :4], layer(normal(1, 3, 4, 8)))


@given(sides, sides, sides, sides)
def test_aligned_resize_is_scipys_zoom(old_rows, old_columns, rows, columns):
    grid = normal(old_rows, old_columns, 3)
    zoom = (rows / old_rows, columns / old_columns, 1)
    expected = scipy.ndimage.zoom(grid, zoom, order=1, mode="nearest")
    assert_close(resize_grid(grid, rows, columns, "bilinear_aligned"), expected)


@given(sides, sides, sides, sides)
def test_antialiased_resize_is_pillows(old_rows, old_columns, rows, columns):
    grid = normal(old_rows, old_columns, 1)
    expected = Image.fromarray(grid[..., 0]).resize((columns, rows), Image.Resampling.BICUBIC)
    assert_close(
        resize_grid(grid, rows, columns, "bicubic_antialiased")[..., 0], np.array(expected)
    )


@given(sides, sides)
def test_bilinear_resize_is_kerass(rows, columns):
    grid = normal(5, 7, 3)
    expected = keras.ops.image.resize(grid, (rows, columns), "bilinear")
    assert_close(resize_grid(grid, rows, columns, "bilinear"), expected)


@pytest.mark.parametrize("method", RESIZE_METHODS)
def test_resizing_keeps_a_constant_and_the_same_size(method):
    assert_close(resize_grid(np.ones((4, 5, 2)), 9, 1, method), np.ones((9, 1, 2)))
    grid = normal(4, 5, 2)
    assert_close(resize_grid(grid, keras.ops.array(4), keras.ops.array(5), method), grid)
