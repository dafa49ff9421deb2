import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from keras_transformers.layers import (
    MultiHeadAttention,
    RestrictedSelfAttention,
    scaled_dot_product_attention,
)
from tests.helpers import assert_close, normal, numpy, randomize

QUERY, VALUE, KEY = normal(2, 5, 8), normal(2, 7, 6, seed=1), normal(2, 7, 10, seed=2)


def built(layer, *inputs):
    layer(*inputs)
    return randomize(layer)


def keras_twin(ours, *inputs):
    theirs = keras.layers.MultiHeadAttention(ours.num_heads, ours.head_width)
    theirs(*inputs)
    pairs = zip(ours.get_weights(), theirs.weights, strict=True)
    theirs.set_weights([value.reshape(weight.shape) for value, weight in pairs])
    return theirs


def random_mask(*shape, seed=0):
    mask = np.random.default_rng(seed).random(shape) < 0.6
    mask[..., 0] = True
    return mask


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 99), st.booleans())
def test_the_equation_row_by_row(queries, keys, seed, with_scores):
    q, k, v, bias = (
        normal(1, 2, length, width, seed=seed + index)
        for index, (length, width) in enumerate(
            [(queries, 4), (keys, 4), (keys, 4), (queries, keys)]
        )
    )
    mask = np.random.default_rng(seed).random((1, 2, queries, keys)) < 0.5
    expected = np.zeros((1, 2, queries, keys))
    for row in np.ndindex(1, 2, queries):
        if mask[row].any():
            logits = k[row[:2]] @ q[row] / 2 + bias[row]
            expected[row][mask[row]] = softmax(logits[mask[row]])
    found = scaled_dot_product_attention(
        q, v, k, mask, bias=bias, return_attention_scores=with_scores
    )
    if with_scores:
        found, weights = found
        assert_close(weights, expected)
    assert_close(found, expected @ v)


@pytest.mark.parametrize("shape", [None, (5, 7), (2, 5, 7), (2, 1, 7), (2, 2, 5, 7)])
def test_matches_keras_with_any_shape_of_mask(shape):
    ours = built(MultiHeadAttention(2), QUERY, VALUE, KEY)
    mask = None if shape is None else random_mask(*shape)
    their_mask = np.broadcast_to(mask, (2, 5, 7)) if shape and len(shape) < 4 else mask
    expected, expected_scores = keras_twin(ours, QUERY, VALUE, KEY)(
        QUERY, VALUE, KEY, attention_mask=their_mask, return_attention_scores=True
    )
    assert_close(ours(QUERY, VALUE, KEY, mask), expected)
    assert_close(ours(QUERY, VALUE, KEY, mask, return_attention_scores=True)[1], expected_scores)


def test_causal_padding_and_explicit_masks_combine_as_in_keras():
    ours = built(MultiHeadAttention(2), QUERY)
    masks = {
        "attention_mask": random_mask(2, 5, 5),
        "value_mask": keras.ops.array(random_mask(2, 5, seed=1)),
        "use_causal_mask": True,
    }
    assert_close(ours(QUERY, QUERY, **masks), keras_twin(ours, QUERY, QUERY)(QUERY, QUERY, **masks))


def test_positions_reach_queries_and_keys_but_not_values():
    layer = built(MultiHeadAttention(2), QUERY, VALUE)
    query_positions, key_positions = normal(1, 5, 8, seed=3), normal(1, 7, 6, seed=4)
    found = layer(QUERY, VALUE, query_positions=query_positions, key_positions=key_positions)
    assert_close(found, layer(QUERY + query_positions, VALUE, VALUE + key_positions))


def test_dropout_acts_in_training_only():
    layer = built(MultiHeadAttention(2, dropout=0.5), QUERY)
    assert_close(layer(QUERY), layer(QUERY), atol=0)
    assert np.abs(numpy(layer(QUERY, training=True)) - numpy(layer(QUERY))).max() > 0.01


@pytest.mark.parametrize("steps", [(1, 1, 1, 1, 1), (3, 1, 1), (2, 3)])
@pytest.mark.parametrize("radius", [None, 1])
def test_cached_steps_equal_one_causal_pass(steps, radius):
    layer = MultiHeadAttention(2) if radius is None else RestrictedSelfAttention(2, radius)
    built(layer, QUERY)
    cache, outputs, index = layer.empty_cache(2, 9), [], 0
    for count in steps:
        output, cache = layer(
            QUERY[:, index : index + count],
            cache=cache,
            cache_index=keras.ops.array(index),
            use_causal_mask=True,
        )
        outputs.append(numpy(output))
        index += count
    assert_close(np.concatenate(outputs, axis=1), layer(QUERY, use_causal_mask=True))


def test_unwritten_cache_positions_are_hidden_without_a_causal_mask():
    layer = built(MultiHeadAttention(2), QUERY)
    assert_close(layer(QUERY, cache=layer.empty_cache(2, 9), cache_index=0)[0], layer(QUERY))


def test_a_projected_memory_stands_in_for_the_memory():
    layer, mask = built(MultiHeadAttention(2), QUERY, VALUE, KEY), random_mask(2, 7)
    cache = layer.project_keys_and_values(keras.ops.array(VALUE), keras.ops.array(KEY))
    assert_close(
        layer(QUERY, cache=cache, value_mask=mask), layer(QUERY, VALUE, KEY, value_mask=mask)
    )


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="does not divide into 3 heads"):
        MultiHeadAttention(3)(QUERY)
    layer = built(MultiHeadAttention(2), QUERY)
    cache = layer.empty_cache(2, 4)
    with pytest.raises(ValueError, match="past the cache"):
        layer(QUERY[:, :1], cache=cache, cache_index=4)
    with pytest.raises(ValueError, match="spans all of it"):
        layer(QUERY[:, :1], cache=cache, cache_index=1, value_mask=np.ones((2, 1), bool))
    with pytest.raises(ValueError, match="self-attention"):
        RestrictedSelfAttention(2, 1)(QUERY, VALUE)


@given(st.integers(1, 40) | st.integers(120, 260), st.integers(0, 24), st.booleans(), st.booleans())
def test_restricted_attention_is_full_attention_with_a_band_mask(length, radius, causal, padded):
    tokens = normal(2, length, 8)
    restricted = built(RestrictedSelfAttention(2, radius), tokens)
    full = built(MultiHeadAttention(2), tokens)
    full.set_weights(restricted.get_weights())
    band = np.abs(np.subtract.outer(np.arange(length), np.arange(length))) <= radius
    options = {"use_causal_mask": causal, "value_mask": random_mask(2, length) if padded else None}
    assert_close(restricted(tokens, **options), full(tokens, attention_mask=band, **options))


def test_restricted_attention_handles_a_length_whose_square_fits_no_memory():
    # Full attention would need 640 GB for the logits.
    tokens = normal(1, 400_000, 4)
    layer = built(RestrictedSelfAttention(1, radius=4), tokens[:, :10])
    assert_close(layer(tokens)[:, 300_000], layer(tokens[:, 299_996:300_005])[:, 4])


def test_a_tensor_index_past_the_cache_gives_nan():
    layer = built(MultiHeadAttention(2), QUERY)
    for index, fits in [(2, True), (3, False), (9, False)]:
        outputs, _ = layer(
            QUERY[:, :2], cache=layer.empty_cache(2, 4), cache_index=keras.ops.array(index)
        )
        assert np.isfinite(numpy(outputs)).all() == fits
