"""The layer takes references beside its inputs, so it keeps `test_contract`'s promises here."""

import keras
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from keras_transformers.layers import MultiScaleDeformableAttention
from keras_transformers.layers.sampling import sample
from tests.helpers import assert_close, gradients, normal, numpy, randomize, sampling_problem

SHAPES = np.int32([[5, 7], [3, 2], [1, 1]])
CELLS = 42


def test_sampling_equals_scipys_interpolation():
    values, shapes, x, y, weights = problem = sampling_problem()
    maps = np.split(values, np.cumsum(shapes.prod(axis=1))[:-1], axis=1)
    expected = np.zeros((*x.shape[:3], values.shape[-1]))
    for image, head, point, channel in np.ndindex(2, 2, 6, values.shape[-1]):
        grid = maps[point // 2][image, :, head, channel].reshape(shapes[point // 2])
        at = (image, slice(None), head, point)
        read = map_coordinates(grid, [y[at], x[at]], order=1, mode="grid-constant")
        expected[image, :, head, channel] += weights[at] * read
    assert_close(sample(*map(keras.ops.convert_to_tensor, problem)), expected)


def functional(sides=2, **options):
    layer = MultiScaleDeformableAttention(2, 3, 2, **options)
    query, value, references = inputs = [keras.Input((None, width)) for width in (8, 6, sides)]
    outputs = layer(query, value, references=references, level_shapes=SHAPES)
    return layer, randomize(keras.Model(inputs, outputs))


def arrays(sides=2):
    return [normal(2, 4, 8), normal(2, CELLS, 6, seed=1), np.abs(normal(2, 4, sides, seed=2)) / 2]


@pytest.mark.parametrize("sides", [2, 4])
def test_trains_with_xla_and_survives_being_saved(sides, tmp_path):
    (_, model), inputs = functional(sides), arrays(sides)
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=True)
    assert np.isfinite(model.train_on_batch(inputs, normal(2, 4, 8)))
    assert all((new != old).any() for new, old in zip(model.get_weights(), before, strict=True))
    model.save(tmp_path / "own.keras")
    assert_close(keras.saving.load_model(tmp_path / "own.keras")(inputs), model(inputs))


@pytest.mark.parametrize(("half", "error"), [("float16", 0.01), ("bfloat16", 0.05)])
def test_mixed_precision(half, error):
    (_, reference), (_, model) = functional(), functional(dtype=f"mixed_{half}")
    model.set_weights(reference.get_weights())
    expected, found = reference(arrays()), model(arrays())
    assert keras.backend.standardize_dtype(found.dtype) == half
    assert_close(found, expected, atol=error * np.abs(numpy(expected)).max())


def test_padded_cells_are_not_read():
    (layer, _), (query, value, references) = functional(), arrays()
    mask = np.arange(CELLS) % 3 < np.array([[0], [2]])

    def call(value):
        return layer(query, value, references=references, level_shapes=SHAPES, value_mask=mask)

    by_cell = np.abs(numpy(gradients(layer, call, [value])[0])).sum(axis=-1)
    assert not by_cell[~mask].any() and by_cell[mask].any()


def test_at_first_each_head_looks_its_own_way_with_equal_weights():
    _, weights, points = MultiScaleDeformableAttention(4, 1, 2)(
        normal(1, 100, 8),
        references=np.full((1, 100, 2), 0.5),
        level_shapes=np.int32([[10, 10]]),
        return_attention_scores=True,
    )
    directions = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    assert_close(points[0, 0], 0.5 + directions[:, None] * [[0.1], [0.2]])
    assert_close(weights, np.full((1, 100, 4, 2), 0.5))


def test_shapes_that_do_not_fit_the_cells_are_refused():
    (layer, _), (query, value, references) = functional(), arrays()
    with pytest.raises(ValueError, match=r"must be \(3, 2\)"):
        layer(query, value, references=references, level_shapes=SHAPES[:2])
    assert np.isnan(
        numpy(layer(query, value, references=references, level_shapes=SHAPES[:, :1].repeat(2, 1)))
    ).all()
