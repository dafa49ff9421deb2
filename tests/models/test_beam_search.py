import itertools

import keras
import numpy as np
import pytest
from scipy.special import log_softmax

from keras_transformers.models import BeamSearch
from tests.helpers import normal, numpy, tiny_transformer

PAD, END = 0, 1


class Table(keras.Model):
    """Random logits for each first source token, position and last two target tokens."""

    def __init__(self, size, seed, sharpness=2.0):
        super().__init__()
        self.logits = sharpness * normal(size, 12, size, size, size, seed=seed)
        self.steps = 0

    def __call__(self, inputs, training=None):
        source, target = (numpy(x).astype(int) for x in inputs)
        before = np.pad(target[:, :-1], ((0, 0), (1, 0)))
        self.steps += 1
        return self.logits[source[:, :1], np.arange(target.shape[1]), before, target]


def exhaustive(model, source, size, limit, alpha):
    """Every translation there is, best first, as (score, ids)."""
    words = range(2, size)
    ended = [(*s, END) for n in range(limit) for s in itertools.product(words, repeat=n)]
    sequences = ended + list(itertools.product(words, repeat=limit))
    fed = np.array([(PAD, *s, *[PAD] * limit)[:limit] for s in sequences], "int32")
    logs = log_softmax(numpy(model((source.repeat(len(fed), axis=0), fed))), axis=-1)
    totals = [row[range(len(s)), s].sum() for row, s in zip(logs, sequences, strict=True)]
    scored = [(t / ((5 + len(s)) / 6) ** alpha, s) for t, s in zip(totals, sequences, strict=True)]
    return sorted(scored, reverse=True)


def hypotheses(found, row=0):
    ids, lengths, scores = (numpy(found[k])[row] for k in ("target_ids", "lengths", "scores"))
    return [(s, tuple(map(int, i[: int(n)]))) for i, n, s in zip(ids, lengths, scores, strict=True)]


def assert_same(found, expected):
    assert [ids for _, ids in found] == [ids for _, ids in expected]
    np.testing.assert_allclose([s for s, _ in found], [s for s, _ in expected], atol=2e-5)


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("n_best", [1, 5])
def test_a_beam_as_wide_as_the_space_is_exhaustive(alpha, n_best):
    """With a large alpha, a search that stops before its bound allows misses long winners."""
    source = np.array([[2, END]], "int32")
    for seed in range(6):
        model = Table(4, seed)
        found = BeamSearch(model, 32, alpha, max_length=5)(source, n_best)
        assert_same(hypotheses(found), exhaustive(model, source, 4, 5, alpha)[:n_best])


def test_a_cached_transformer_is_searched_exhaustively_too():
    model, source = tiny_transformer(vocabulary_size=5, depth=1), np.array([[2, 4, END]], "int32")
    found = BeamSearch(model, 40, max_length=3)(source, n_best=40)
    assert_same(hypotheses(found), exhaustive(model, source, 5, 3, 0.6))


@pytest.mark.parametrize("size", [2048, 2000])
def test_a_large_vocabulary_gives_its_likeliest_tokens(size):
    """The first sentence's lie side by side at the end, and the second's are scattered."""
    logits = normal(2, 1, size)
    logits[0, 0, -5:] += 10
    found = BeamSearch(lambda inputs, training: logits.repeat(4, axis=0), 4, max_length=1)(
        np.array([[2, END], [3, END]], "int32"), n_best=4
    )
    for row, logs in enumerate(log_softmax(logits[:, 0], axis=-1)):
        best = 1 + np.argsort(-logs[1:])[:4]
        assert_same(hypotheses(found, row), [(logs[id], (id,)) for id in best])


def test_a_beam_of_one_is_greedy():
    source = np.array([[2, END]], "int32")
    for seed in range(10):
        model, ids = Table(6, seed), [PAD]
        while ids[-1] != END and len(ids) <= 8:
            ids.append(1 + model((source, np.array([ids])))[0, -1, 1:].argmax())
        ((_, found),) = hypotheses(BeamSearch(model, 1, 2.0, max_length=8)(source))
        assert found == tuple(ids[1:])


def test_the_search_stops_once_nothing_can_win():
    model = Table(6, seed=0)
    model.logits[:, 2, ..., END] = 30
    BeamSearch(model, 2, max_length=12)(np.array([[2, END]], "int32"))
    assert model.steps <= 3


def test_batch_mates_and_padding_change_nothing_not_even_the_limit():
    model = Table(6, seed=1)
    model.logits[..., END] -= 6
    search = BeamSearch(model, 3, extra_length=2, max_length=7)
    sources = [[2, END], [3, 4, 5, 2, 3, END], [4, 2, END]]
    together = search(np.array([[*s, *[PAD] * 6][:6] for s in sources], "int32"), n_best=2)
    for row, source in enumerate(sources):
        assert_same(hypotheses(together, row), hypotheses(search(np.array([source]), n_best=2)))
    assert numpy(together["lengths"]).max(axis=1).tolist() == [4, 7, 5]


@pytest.mark.parametrize("width", [1, 2])
def test_unused_beams_make_a_narrower_search(width):
    source = keras.ops.array([[2, END]], "int32")
    for seed in range(5):
        wide = BeamSearch(Table(6, seed), 4, max_length=6)
        state = wide.encode(source) | wide.empty_state(1, 6)
        state["unused_beams"] += 4 - width
        while state["settled"][0] < 1:
            state |= wide.step(state)
        narrow = BeamSearch(wide.model, width, max_length=6)(source)
        assert_same(hypotheses(state)[:1], hypotheses(narrow))
