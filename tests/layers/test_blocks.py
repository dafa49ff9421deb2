import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

from keras_transformers import layers as L
from tests.helpers import assert_close, normal, numpy, randomize

TOKENS, MEMORY = normal(2, 5, 8), normal(2, 7, 12, seed=1)
both_norms = pytest.mark.parametrize("norm_first", [False, True])


def built(layer, *inputs):
    layer(*inputs)
    return randomize(layer)


def sublayer(residual, function, x, norm_first):
    norm = keras.layers.LayerNormalization(epsilon=1e-6)
    norm.build(x.shape)
    norm.set_weights(residual.norm.get_weights())
    return x + function(norm(x)) if norm_first else norm(x + function(x))


@both_norms
def test_encoder_block_follows_the_paper(norm_first):
    block = built(L.EncoderBlock(2, 16, norm_first=norm_first), TOKENS)
    x = sublayer(block.attention_residual, block.attention, TOKENS, norm_first)
    assert_close(
        block(TOKENS), sublayer(block.feed_forward_residual, block.feed_forward, x, norm_first)
    )


@both_norms
def test_decoder_block_follows_the_paper(norm_first):
    block = built(L.DecoderBlock(2, 16, norm_first=norm_first), TOKENS, MEMORY)
    x = TOKENS
    for residual, function in [
        (block.attention_residual, lambda x: block.attention(x, use_causal_mask=True)),
        (block.cross_attention_residual, lambda x: block.cross_attention(x, MEMORY)),
        (block.feed_forward_residual, block.feed_forward),
    ]:
        x = sublayer(residual, function, x, norm_first)
    assert_close(block(TOKENS, MEMORY), x)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("relu", lambda x: np.maximum(x, 0)),
        ("gelu", lambda x: x * (1 + erf(x / np.sqrt(2))) / 2),
        ("gelu_tanh", lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2),
    ],
)
def test_feed_forward_follows_the_paper(activation, function):
    layer = built(L.FeedForward(16, activation), TOKENS)
    w1, b1, w2, b2 = layer.get_weights()
    assert_close(layer(TOKENS), function(TOKENS @ w1 + b1) @ w2 + b2)


def test_group_norm_is_kerass():
    images = normal(2, 5, 6, 8)
    ours, theirs = built(L.GroupNorm(4), images), keras.layers.GroupNormalization(4, epsilon=1e-6)
    theirs.build(images.shape)
    theirs.set_weights(ours.get_weights())
    assert_close(ours(images), theirs(images))


def test_patches_are_read_row_by_row():
    images = normal(1, 5, 7, 3)
    layer = built(L.PatchEmbedding(2, 4), images)
    kernel, bias = layer.get_weights()
    patches = [images[0, y : y + 2, x : x + 2].ravel() for y in (0, 2) for x in (0, 2, 4)]
    assert_close(layer(images)[0], np.array(patches) @ kernel.reshape(-1, 4) + bias)
    with pytest.raises(ValueError, match="no whole 2x2 patch"):
        layer(images[:, :1])


@given(st.integers(1, 4))
def test_a_later_token_never_changes_an_earlier_output(first_changed):
    decoder = built(L.Decoder(L.DecoderBlock(2, 16), 2), TOKENS, MEMORY)
    changed = TOKENS.copy()
    changed[:, first_changed:] = 100 * normal(2, 5 - first_changed, 8, seed=9)
    before, after = (numpy(decoder(x, MEMORY))[:, :first_changed] for x in (TOKENS, changed))
    assert_close(after, before, atol=0)


@both_norms
@pytest.mark.parametrize("memory", [MEMORY, None])
def test_cached_decoding_equals_one_pass(norm_first, memory):
    decoder = built(L.Decoder(L.DecoderBlock(2, 16, norm_first=norm_first), 2), TOKENS, memory)
    mask = None if memory is None else np.arange(7) < np.array([[7], [3]])
    cache, outputs = decoder.empty_cache(2, 6, memory, memory_mask=mask), []
    for index in range(5):
        step = TOKENS[:, index : index + 1]
        output, cache = decoder(step, cache=cache, cache_index=index)
        outputs.append(numpy(output))
    assert_close(np.concatenate(outputs, axis=1), decoder(TOKENS, memory, memory_mask=mask))


def test_a_memory_cannot_be_forgotten():
    block = built(L.DecoderBlock(2, 16), TOKENS, MEMORY)
    with pytest.raises(ValueError, match="built with a memory"):
        block(TOKENS)


def test_a_keras_mask_survives_beside_other_tensor_arguments():
    encoder, positions = built(L.Encoder(L.EncoderBlock(2, 16), 2), TOKENS), normal(1, 8, 8)
    padded = keras.layers.Masking()(np.pad(TOKENS, ((0, 0), (0, 3), (0, 0))))
    found = encoder(padded, positions=keras.ops.array(positions))[:, :5]
    assert_close(found, encoder(TOKENS, positions=positions[:, :5]))
    assert np.abs(numpy(found) - numpy(encoder(TOKENS))).max() > 0.01


@both_norms
def test_leading_rows_and_all_blocks_agree_with_the_whole(norm_first):
    encoder = built(L.Encoder(L.EncoderBlock(2, 16, norm_first=norm_first), 3), TOKENS)
    assert_close(encoder(TOKENS, rows=2), encoder(TOKENS)[:, :2])
    outputs = encoder(TOKENS, return_all_blocks=True)
    assert_close(outputs[1], encoder.blocks[1](outputs[0]))
    assert_close(encoder.norm(outputs[2]) if norm_first else outputs[2], encoder(TOKENS))


def test_kerass_own_attention_plugs_in_and_each_block_gets_a_copy():
    attention = keras.layers.MultiHeadAttention(2, key_dim=3)
    encoder = L.Encoder(L.EncoderBlock(2, 16, attention=attention), 2)
    assert encoder(keras.layers.Masking()(TOKENS)).shape == TOKENS.shape
    first, second = (block.attention.get_weights()[0] for block in encoder.blocks)
    assert first.shape == (8, 2, 3)
    assert (first != second).any()


def test_attention_inputs_reach_the_attention():
    encoder = built(L.Encoder(L.EncoderBlock(2, 16), 2), TOKENS)
    own_token_only = np.eye(5, dtype=bool)
    bias = keras.ops.array(np.where(own_token_only, 0, -1e4), "float32")
    assert_close(
        encoder(TOKENS, attention_inputs={"attention_bias": bias}), encoder(TOKENS, own_token_only)
    )


def test_stochastic_depth_drops_whole_examples_and_rises_through_a_stack():
    kept = numpy(L.StochasticDepth(0.25)(np.ones((4000, 2, 3), "float32"), training=True))
    assert set(np.unique(kept)) == {0, np.float32(4 / 3)}
    assert (kept == kept[:, :1, :1]).all()
    assert abs(kept.mean() - 1) < 0.04
    stack = L.Encoder(L.EncoderBlock(2, 16, stochastic_depth=0.2), 3)
    assert [block.stochastic_depth for block in stack.blocks] == [0, 0.1, 0.2]


def test_a_cache_keeps_the_memorys_keras_mask_and_works_with_positions():
    decoder = built(L.Decoder(L.DecoderBlock(2, 16), 2), TOKENS, MEMORY)
    padded = keras.layers.Masking()(np.pad(MEMORY, ((0, 0), (0, 3), (0, 0))))
    positions = keras.ops.array(normal(1, 5, 8))
    cache = decoder.empty_cache(2, 5, padded)
    found, _ = decoder(TOKENS, cache=cache, cache_index=0, positions=positions)
    assert_close(found, decoder(TOKENS, MEMORY, positions=positions))


def test_padding_explicit_and_causal_masks_apply_together():
    encoder = built(L.Encoder(L.EncoderBlock(2, 16), 2), TOKENS)
    carried, explicit = np.array([[1, 0, 1, 1, 1]] * 2, bool), np.array([[1, 1, 0, 1, 1]] * 2, bool)
    tokens = TOKENS * carried[..., None]
    found = encoder(keras.layers.Masking()(tokens), mask=explicit, use_causal_mask=True)
    assert_close(found, encoder(tokens, np.tri(5, dtype=bool) & (carried & explicit)[:, None]))
