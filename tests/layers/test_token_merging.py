import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformers.layers import Encoder, EncoderBlock
from keras_transformers.layers.token_merging import Merger
from tests.helpers import assert_close, normal, numpy, randomize


def merged_one_by_one(groups, features, count):
    """Lists of the first tokens' indices, after one round of bipartite matching."""
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    evens, odds = range(2, len(groups), 2), range(1, len(groups), 2)
    partners = {odd: max(evens, key=lambda even: units[odd] @ units[even]) for odd in odds}
    order = sorted(odds, key=lambda odd: -units[odd] @ units[partners[odd]])
    joined = {even: list(groups[even]) for even in (0, *evens)}
    for odd in order[:count]:
        joined[partners[odd]] += groups[odd]
    return [*joined.values(), *(groups[odd] for odd in order[count:])]


@settings(max_examples=4)
@given(st.integers(8, 30), st.floats(0.4, 0.85))
def test_each_token_becomes_the_mean_of_its_group(length, share):
    first = normal(2, length, 5, seed=length)
    merger, tokens, groups = Merger(first, share, 12), first, [[[at] for at in range(length)]] * 2
    for _ in range(2):
        before, tokens = tokens, numpy(merger.merge(tokens, tokens))
        count = before.shape[1] - tokens.shape[1]
        groups = [merged_one_by_one(*pair, count) for pair in zip(groups, before, strict=True)]
    for row, own in enumerate(groups):
        means = {at: first[row, group].mean(axis=0) for group in own for at in group}
        assert_close(merger.spread(tokens)[row], [means[at] for at in range(length)])
        assert_close(merger.attention_bias[row, 0], np.log([len(group) for group in own]))


def test_merging_tokens_that_are_equal_changes_no_output():
    tokens = np.concatenate(
        [normal(2, 1, 8), np.tile(normal(2, 2, 8, seed=1).repeat(2, 1), (1, 16, 1))], 1
    )
    encoder = Encoder(EncoderBlock(2, 16, norm_first=True), 4)
    encoder.build(tokens.shape)
    expected = randomize(encoder)(tokens)
    assert_close(encoder(tokens, merge_tokens=0.3), expected)
    assert_close(encoder(tokens, merge_tokens=0.3, rows=1), expected[:, :1])
    with pytest.raises(ValueError, match="cannot be combined"):
        encoder(tokens, use_causal_mask=True, merge_tokens=0.3)


def test_too_few_tokens_stay_as_they_are():
    tokens = normal(1, 2, 8)
    encoder = Encoder(EncoderBlock(2, 16), 2)
    assert_close(encoder(tokens, merge_tokens=0.8), encoder(tokens))
