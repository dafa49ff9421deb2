"""One of our training steps, as `train` takes it and as plain `fit` does."""

from collections.abc import Callable

import keras
import tensorflow as tf
from contest import FASTEST_FLOAT

import keras_transformers as kt
from keras_transformers.training.recipe import load_recipe
from keras_transformers.training.steps import Steps
from keras_transformers.training.workers import Workers


def train_step(task: kt.tasks.Task, recipe_name: str, batch: tuple) -> Callable[[], object]:
    recipe = load_recipe(
        recipe_name, {"training.precision": FASTEST_FLOAT, "training.accumulation": 1}
    )
    batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
    spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
    steps = Steps(task, recipe, Workers(tf.distribute.get_strategy()), spec)
    return lambda: steps.train(batch, rate_factor=0.01)


def fit_step(task: kt.tasks.Task, batch: tuple) -> Callable[[], object]:
    model = task.model.adapted(dtype=FASTEST_FLOAT.replace("bfloat", "mixed_bfloat"))
    model.compile(keras.optimizers.AdamW(1e-5), kt.losses.SmoothedCrossEntropy(), jit_compile=False)
    return lambda: model.train_on_batch(*batch)
