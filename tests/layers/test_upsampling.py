import pytest
from scipy.ndimage import zoom

from keras_transformers.layers.upsampling import upsample
from tests.helpers import assert_close, normal


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 5, 2), (1, 1, 2, 1)])
def test_both_conventions_equal_scipys(shape, align_corners):
    maps = normal(*shape)
    expected = zoom(maps, (1, 4, 4, 1), order=1, mode="nearest", grid_mode=not align_corners)
    assert_close(upsample(maps, 4, align_corners), expected)
