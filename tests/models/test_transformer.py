import keras
import numpy as np
import pytest

from keras_transformers.layers import TokenEmbedding
from keras_transformers.losses import TokenCrossEntropy
from keras_transformers.models import PRESETS, Ensemble, Transformer
from keras_transformers.models.stepping import Prefixes, Uncached
from tests.helpers import assert_close, numpy, tiny_transformer

T5 = {"positions": "relative", "norm_first": True, "norm_type": "rms", "use_bias": False}
VARIANTS = {
    "paper": {},
    "learned, pre-norm": {"positions": "learned", "norm_first": True, "output_bias": True},
    "restricted": {"attention_radius": 1, "interleave_positions": False},
    "t5": {**T5, "head_dim": 5, "gated": True, "tie_output": False, "logit_scale": 0.5},
}
every_variant = pytest.mark.parametrize("name", VARIANTS)
SOURCE = np.array([[3, 4, 5, 6, 7, 1], [8, 9, 1, 0, 0, 0]], "int32")
TARGET = np.array([[2, 5, 9, 4], [2, 7, 7, 3]], "int32")
PARAMETERS = {
    "transformer_base": 63_082_496,
    "transformer_big": 214_245_376,
    "transformer_small": 7_578_624,
    "transformer_tiny": 1_438_208,
}


@pytest.mark.parametrize("name", PRESETS["Transformer"])
def test_parameter_counts(name):
    with keras.StatelessScope(initialize_variables=False):
        assert Transformer.from_preset(name).count_params() == PARAMETERS[name]
    # The scope has left these weights waiting for their values.
    keras.backend.clear_session()


@every_variant
def test_a_later_token_never_changes_an_earlier_logit(name):
    model = tiny_transformer(**VARIANTS[name])
    logits = numpy(model((SOURCE, TARGET)))
    assert logits.shape == (2, 4, 11)
    for place in range(1, 4):
        changed = numpy(model((SOURCE, np.where(np.arange(4) == place, 10, TARGET))))
        np.testing.assert_array_equal(changed[:, :place], logits[:, :place])
        assert np.abs(changed[:, place] - logits[:, place]).max() > 1e-3


@every_variant
def test_padding_changes_nothing(name):
    model = tiny_transformer(**VARIANTS[name])
    assert_close(model((SOURCE, TARGET))[1:], model((SOURCE[1:, :3], TARGET[1:])))


@pytest.mark.parametrize("name", [*VARIANTS, "ensemble", "uncached"])
def test_cached_logits_equal_uncached_ones_while_beams_are_shuffled(name):
    model = stepper = tiny_transformer(**VARIANTS.get(name, {}))
    if name == "ensemble":
        model = stepper = Ensemble([model, tiny_transformer(**T5, width=8, depth=1)])
    elif name == "uncached":
        stepper = Uncached(model)
    random, beams, room = np.random.default_rng(0), 3, 4
    state = {"source_ids": SOURCE, **stepper.start_decoding(SOURCE)}
    assert all(len(tensor) == len(SOURCE) for tensor in state.values())
    state |= stepper.empty_cache(2, beams * room)
    ids, ancestors = np.zeros((2, 2, beams, room), "int32")
    for step in range(room):
        parents = random.integers(0, beams, (2, beams, 1))
        ids, ancestors = (np.take_along_axis(x, parents, axis=1) for x in (ids, ancestors))
        ids[..., step], ancestors[..., step] = random.integers(1, 11, (2, beams)), range(beams)
        prefixes = Prefixes(*map(keras.ops.convert_to_tensor, (step, ids[..., step], ancestors)))
        logits, cache = stepper.decode_step(prefixes, state)
        state |= cache
        whole = model((SOURCE.repeat(beams, axis=0), ids.reshape(-1, room)))
        assert_close(logits, numpy(whole)[:, step].reshape(2, beams, -1))


def test_restricted_attention_reaches_one_radius_a_block():
    model = tiny_transformer(attention_radius=1, depth=1)
    changed = np.where(np.arange(6) == 0, 10, SOURCE)
    assert_close(model.encode(changed)[:, 2:], model.encode(SOURCE)[:, 2:], atol=0)
    changed = np.where(np.arange(4) == 0, 10, TARGET)
    assert_close(model((SOURCE, changed))[:, 2:], model((SOURCE, TARGET))[:, 2:], atol=0)


def test_lookups_are_scaled_and_logits_are_not():
    embedding = TokenEmbedding(500, 64)
    tokens, table = numpy(embedding(SOURCE)), numpy(embedding.table)
    assert table.std() == pytest.approx(1 / 8, rel=0.02)
    assert_close(tokens, 8 * table[SOURCE])
    assert_close(embedding(tokens, reverse=True), tokens @ table.T)


def test_an_ensemble_averages_probabilities():
    members = [tiny_transformer(), tiny_transformer(width=8)]
    mean = np.mean([numpy(keras.ops.softmax(m((SOURCE, TARGET)))) for m in members], axis=0)
    assert_close(Ensemble(members)((SOURCE, TARGET)), np.log(mean))


def test_fit_in_a_functional_model_and_saving(tmp_path):
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    model = keras.Model(inputs, tiny_transformer(depth=1, attention_radius=2)(inputs))
    model.compile(keras.optimizers.Adam(1e-2), TokenCrossEntropy(0.1))
    losses = model.fit([SOURCE, TARGET], TARGET[:, ::-1], epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert_close(loaded([SOURCE, TARGET]), model([SOURCE, TARGET]), atol=0)


def test_an_ensemble_is_saved_whole(tmp_path):
    model = Ensemble([tiny_transformer(depth=1), tiny_transformer(**VARIANTS["t5"])])
    model.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert_close(loaded((SOURCE, TARGET)), model((SOURCE, TARGET)), atol=0)
