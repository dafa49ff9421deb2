"""What every public layer promises. A new layer needs a row in CASES."""

import keras
import numpy as np
import pytest

from keras_transformers import layers as L
from tests.helpers import assert_close, gradients, normal, numpy, randomize, run_python

SEQUENCE, LONG, MEMORY, GRID = (2, 7, 8), (2, 135, 8), (2, 5, 12), (2, 6, 9, 8)
PRE_NORM = {"norm_first": True, "layer_scale": 0.5, "stochastic_depth": 0.2, "dropout": 0.1}


def restricted_block(**k):
    return L.EncoderBlock(2, 16, attention=L.RestrictedSelfAttention(2, radius=2, **k), **k)


# name -> (a function from Keras's layer arguments to the layer, its inputs' shapes)
CASES = {
    "self-attention": (lambda **k: L.MultiHeadAttention(2, dropout=0.1, **k), [SEQUENCE]),
    "cross-attention": (lambda **k: L.MultiHeadAttention(2, head_dim=3, **k), [SEQUENCE, MEMORY]),
    "restricted": (lambda **k: L.RestrictedSelfAttention(2, 3, use_bias=False, **k), [LONG]),
    "sinusoidal": (L.PositionalEncoding, [SEQUENCE]),
    "learned": (lambda **k: L.PositionalEncoding("learned", max_length=20, **k), [SEQUENCE]),
    "sine_2d": (lambda **k: L.PositionalEncoding("sine_2d", **k), [GRID]),
    "learned_2d": (lambda **k: L.PositionalEncoding("learned_2d", grid_size=(4, 5), **k), [GRID]),
    "feed-forward": (lambda **k: L.FeedForward(16, "gelu", 0.1, gated=True, **k), [SEQUENCE]),
    "layer norm": (L.LayerNorm, [SEQUENCE]),
    "RMS norm": (L.RMSNorm, [SEQUENCE]),
    "group norm": (lambda **k: L.GroupNorm(2, epsilon=1e-3, **k), [GRID]),
    "stochastic depth": (lambda **k: L.StochasticDepth(0.3, **k), [SEQUENCE]),
    "patches": (lambda **k: L.PatchEmbedding((2, 3), 4, **k), [GRID]),
    "encoder block": (lambda **k: L.EncoderBlock(2, 16, **k), [SEQUENCE]),
    "pre-norm block": (lambda **k: L.EncoderBlock(2, 16, "gelu_tanh", **PRE_NORM, **k), [SEQUENCE]),
    "decoder block": (lambda **k: L.DecoderBlock(2, 16, **PRE_NORM, **k), [SEQUENCE, MEMORY]),
    "decoder-only block": (lambda **k: L.DecoderBlock(2, 16, **k), [SEQUENCE]),
    "encoder": (lambda **k: L.Encoder(L.EncoderBlock(2, 16, **PRE_NORM), 2, **k), [SEQUENCE]),
    "restricted encoder": (lambda **k: L.Encoder(restricted_block(**k), 2), [LONG]),
    "decoder": (lambda **k: L.Decoder(L.DecoderBlock(2, 16), 2, **k), [SEQUENCE, MEMORY]),
}
every_case = pytest.mark.parametrize("name", CASES)
masking_cases = pytest.mark.parametrize("name", [name for name in CASES if name != "patches"])


def arrays(name, grow=0):
    shapes = [(*(side + grow for side in shape[:-1]), shape[-1]) for shape in CASES[name][1]]
    return [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def unknown_size(shape):
    return keras.Input((None,) * (len(shape) - 2) + shape[-1:])


def functional(name, **options):
    layer = CASES[name][0](**options)
    inputs = [unknown_size(shape) for shape in CASES[name][1]]
    return layer, randomize(keras.Model(inputs, layer(*inputs)))


def test_every_public_layer_has_a_case():
    public = [getattr(L, name) for name in L.__all__]
    classes = {c for c in public if isinstance(c, type) and issubclass(c, keras.Layer)}
    # These take ids or references, and have tests of their own.
    others = {L.TokenEmbedding, L.MultiScaleDeformableAttention}
    assert classes - others == {type(make()) for make, _ in CASES.values()}


@every_case
@pytest.mark.parametrize("xla", [False, True])
def test_functional_with_unknown_batch_and_length(name, xla):
    layer, model = functional(name)
    model.compile(jit_compile=xla)
    for grow in (0, 3):
        inputs = arrays(name, grow)
        found = model.predict_on_batch(inputs)
        assert_close(found, layer(*inputs), atol=2e-5)
        assert model.output_shape[-1] == found.shape[-1]


@pytest.mark.parametrize("name", [name for name in CASES if len(CASES[name][1]) == 1])
def test_sequential(name):
    layer, (inputs,) = CASES[name][0](), arrays(name)
    model = keras.Sequential([keras.Input(inputs.shape[1:]), layer])
    assert model.output_shape[1:] == tuple(layer(inputs).shape[1:])
    assert_close(model(inputs), layer(inputs))


@every_case
def test_subclassed_model_trains_with_xla(name):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.layer, self.head = CASES[name][0](), keras.layers.Dense(1)

        def call(self, inputs):
            return self.head(self.layer(*inputs))

    model, inputs = Own(), arrays(name)
    targets = normal(*model(inputs).shape)
    before = randomize(model).get_weights()
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=True)
    assert np.isfinite(model.train_on_batch(inputs, targets))
    for weight, old in zip(model.weights, before, strict=True):
        # Softmax ignores a shift of all keys, so their bias rightly has no gradient.
        assert weight.path.endswith("key/bias") or (numpy(weight) != old).any(), weight.path


def products_are_truncated():
    """TensorFlow's are, on a CPU without bfloat16. That doubles their error."""
    row, column = (keras.ops.cast(np.float32(x), "bfloat16") for x in ([[1, 1]], [[256], [1.5]]))
    return numpy(keras.ops.matmul(row, column)).item() == 256


@every_case
@pytest.mark.parametrize(("half", "error"), [("float16", 0.004), ("bfloat16", 0.03)])
def test_mixed_precision(name, half, error, request):
    if (name, half) == ("restricted encoder", "bfloat16") and products_are_truncated():
        request.applymarker(pytest.mark.xfail(reason="this backend truncates bfloat16 products"))
    _, reference = functional(name)
    _, model = functional(name, dtype=f"mixed_{half}")
    model.set_weights(reference.get_weights())
    outputs, expected = model(arrays(name)), numpy(reference(arrays(name)))
    assert keras.backend.standardize_dtype(outputs.dtype) == half == model.outputs[0].dtype
    assert {weight.dtype for weight in model.weights} <= {"float32"}
    assert_close(outputs, expected, atol=error * np.abs(expected).max())


def masked(array, mask):
    """`array` with a Keras mask attached, which `Masking` derives from zeros."""
    return keras.layers.Masking(0.0)(array * mask[..., None])


@masking_cases
@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_a_fully_masked_row_has_finite_outputs_and_gradients(name, policy):
    layer, _ = functional(name, dtype=policy)
    inputs = arrays(name)
    masks = [np.ones(x.shape[:-1], "float32") for x in inputs]
    for mask in masks:
        mask[0] = 0

    def call(*tensors):
        return layer(*map(masked, tensors, masks, strict=True), training=False)

    assert np.isfinite(numpy(call(*inputs))).all()
    assert all(np.isfinite(numpy(gradient)).all() for gradient in gradients(layer, call, inputs))


class ReadMask(keras.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking = True

    def call(self, inputs, mask=None):
        return inputs * keras.ops.cast(mask, inputs.dtype)[..., None]


@pytest.mark.parametrize("name", [name for name in CASES if len(CASES[name][1][0]) == 3])
def test_padding_changes_nothing_and_its_mask_is_passed_on(name):
    layer, _ = functional(name)
    symbolic = [unknown_size(shape) for shape in CASES[name][1]]
    model = keras.Model(symbolic, ReadMask()(layer(*map(keras.layers.Masking(0.0), symbolic))))
    inputs = arrays(name)
    outputs = numpy(model([np.pad(x, ((0, 0), (0, 4), (0, 0))) for x in inputs]))
    assert_close(outputs[:, :-4], layer(*inputs), atol=2e-5)
    assert not outputs[:, -4:].any()


@every_case
def test_config_round_trip(name):
    layer, _ = functional(name)
    config = layer.get_config()
    assert type(layer).from_config(config).get_config() == config


LOADER = """
import pathlib, sys
import keras, numpy as np
import keras_transformers.models

for path in pathlib.Path(sys.argv[1]).glob("*.keras"):
    inputs = list(np.load(path.with_suffix(".npz")).values())
    np.save(path.with_suffix(".npy"), keras.saving.load_model(path)(inputs))
"""


def test_keras_files_load_in_a_fresh_process(tmp_path):
    expected = {}
    for name in CASES:
        _, model = functional(name)
        model.save(tmp_path / f"{name}.keras")
        np.savez(tmp_path / f"{name}.npz", *arrays(name))
        expected[name] = model(arrays(name))
    process = run_python("-c", LOADER, tmp_path)
    assert process.returncode == 0, process.stderr
    for name, outputs in expected.items():
        assert_close(np.load(tmp_path / f"{name}.npy"), outputs, atol=1e-6)


def test_each_block_of_a_loaded_stack_has_its_own_attention(tmp_path):
    model = keras.Sequential([keras.Input(SEQUENCE[1:]), L.Encoder(restricted_block(), 3)])
    randomize(model).save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    assert_close(loaded(normal(*SEQUENCE)), model(normal(*SEQUENCE)))


def test_a_later_format_is_refused():
    config = {**L.LayerNorm().get_config(), "format_version": 2}
    with pytest.raises(ValueError, match="Upgrade"):
        L.LayerNorm.from_config(config)
