"""Our side of `gpu.py`."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
from contest import SCENE_CLASSES, entry, made_up_objects, serve
from gpu_cases import HEADS, HIDDEN, LENGTHS, REPEATS, WIDTH, examples, normal, predictions

sys.path.insert(0, str(Path(__file__).parents[2]))
from keras_transformers import layers, losses, models

HEAT = entry().family
LAYERS = {
    "attention": lambda: layers.MultiHeadAttention(HEADS),
    "encoder block": lambda: layers.EncoderBlock(HEADS, HIDDEN, dropout=0.0),
    "decoder block": lambda: layers.DecoderBlock(HEADS, HIDDEN, dropout=0.0),
}
MODELS = {
    "transformer": lambda: models.Transformer.from_preset("transformer_base"),
    "vit": lambda: models.ViT.from_preset("vit_b16", num_classes=1000),
    "detr": lambda: models.DETR.from_preset("detr_r50"),
    "deformable": lambda: models.DeformableDETR.from_preset("deformable_r50"),
    "setr": lambda: models.SETR.from_preset(
        "setr_pup_b16", num_classes=SCENE_CLASSES, image_size=512
    ),
}
LOSSES = {
    "transformer": losses.TokenCrossEntropy(0.1),
    "vit": losses.SmoothedCrossEntropy(),
    "detr": losses.MatchingLoss("softmax"),
    "deformable": losses.MatchingLoss("focal"),
    "setr": losses.PixelCrossEntropy(),
}


def repeated(function: Callable, *arguments: object) -> Callable[[], object]:
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready([compiled(*arguments) for _ in range(REPEATS)])


def values(variables: list[keras.Variable]) -> list[jax.Array]:
    return [jnp.copy(variable.value) for variable in variables]


def layer_pass(length: int, batch: int) -> Callable[[], object]:
    layer, tokens = LAYERS[HEAT](), jnp.asarray(normal(batch, length, WIDTH), "bfloat16")
    inputs = 2 if HEAT == "decoder block" else 1
    layer(*[tokens[:1, :8]] * inputs)
    fixed = values(layer.non_trainable_variables)

    def total(weights: list, x: jax.Array) -> jax.Array:
        return jnp.square(layer.stateless_call(weights, fixed, *[x] * inputs)[0]).sum()

    return repeated(jax.grad(total, (0, 1)), values(layer.trainable_variables), tokens)


def loss_pass(batch: int) -> Callable[[], object]:
    return repeated(jax.grad(LOSSES["detr"], 1), made_up_objects(batch), predictions(batch))


def batch_of(size: int) -> tuple[object, np.ndarray]:
    inputs, targets = examples(HEAT, size)
    return (inputs, inputs) if HEAT == "transformer" else inputs, targets


def forward(batch: int) -> Callable[[], object]:
    def outputs(weights: list, fixed: list, inputs: object) -> jax.Array:
        found = model().stateless_call(weights, fixed, inputs)[0]
        # All the logits of ten calls would fill the memory.
        return found.argmax(-1) if HEAT == "transformer" else found

    state = values(model().trainable_variables), values(model().non_trainable_variables)
    return repeated(outputs, *state, batch_of(batch)[0])


def train(batch: int) -> Callable[[], object]:
    """The step that `fit` compiles."""
    trained, examples = model(), jax.device_put(batch_of(batch))
    trained.compile(keras.optimizers.AdamW(1e-5), LOSSES[HEAT])
    trained.optimizer.build(trained.trainable_variables)
    trained._symbolic_build(data_batch=examples)
    groups = trained.trainable_variables, trained.non_trainable_variables
    state = tuple(map(values, (*groups, trained.optimizer.variables, trained.metrics_variables)))
    step = jax.jit(trained.train_step, donate_argnums=0)

    def steps() -> None:
        nonlocal state
        for _ in range(REPEATS):
            logs, state = step(state, examples)
        assert np.isfinite(logs["loss"])

    return steps


if __name__ == "__main__":
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = functools.cache(lambda: MODELS[HEAT]())
    works = {name: functools.partial(layer_pass, length) for name, length in LENGTHS.items()}
    works |= {"loss": loss_pass, "forward": forward, "train": train}
    serve({name: functools.cache(work) for name, work in works.items()})
