"""A small model of each task, batches whose halves differ, and their gradients on any strategy.

Run as a program, this is one of TF_CONFIG's workers, and saves those gradients.
"""

import functools
import sys

import keras
import numpy as np
import tensorflow as tf

import keras_transformers as kt
from keras_transformers.training.data import RunData
from keras_transformers.training.parts import part_of, training_batch_norms
from keras_transformers.training.recipe import parse_recipe
from keras_transformers.training.steps import Steps
from keras_transformers.training.workers import Workers, strategy_for
from tests import helpers
from tests.helpers import COLOURS, normal

KINDS = ("classification", "translation", "detection", "segmentation")
CLIP_NORM = 0.01


@functools.cache
def vocabulary():
    return kt.tasks.Vocabulary.learn(["one two three"], 300)


def new_task(kind, dropout=0.0):
    keras.utils.set_random_seed(0)
    if kind == "classification":
        model = helpers.tiny_vit(depth=1, dropout=dropout, stochastic_depth=dropout)
        return kt.tasks.Classification(model, COLOURS, 16)
    if kind == "translation":
        model = helpers.tiny_transformer(vocabulary_size=300, depth=1, dropout=dropout)
        return kt.tasks.Translation(model, vocabulary())
    if kind == "detection":
        rates = dict.fromkeys(("dropout", "attention_dropout", "hidden_dropout"), dropout)
        model = helpers.tiny_detector(kt.models.DeformableDETR, **rates)
        return kt.tasks.Detection(helpers.randomize(model, 0.05), COLOURS)
    return kt.tasks.Segmentation(helpers.randomize(helpers.tiny_setr(), 0.05), COLOURS, 16)


def batch_of(kind, amounts):
    """An example for each of `amounts`, with that many tokens, boxes or rows of valid pixels."""
    random, count = np.random.default_rng(0), len(amounts)
    is_real = np.arange(16) < np.array(amounts)[:, None]
    if kind == "classification":
        return normal(count, 16, 16, 3), random.integers(3, size=count, dtype="int32")
    if kind == "translation":
        source, fed, target = random.integers(4, 300, (3, count, 16), "int32") * is_real
        return (source, fed), target
    if kind == "detection":
        boxes = np.dstack(
            [random.uniform(0.2, 0.6, (count, 16, 4)), random.integers(3, size=(count, 16))]
        )
        objects = np.where(is_real[..., None], boxes, -1).astype("float32")
        return (normal(count, 32, 48, 3), np.ones((count, 32, 48), bool)), objects
    masks = random.integers(3, size=(count, 16, 16), dtype="uint8")
    return normal(count, 16, 16, 3), np.where(is_real[..., None], masks, np.uint8(255))


# The second half has fewer, then none, and then not even an example.
AMOUNTS = ([5, 4, 3, 1, 2], [2, 5, 0, 0], [3])


def gradients(kind, strategy, frozen=False, dropout=0.0, **training):
    """For each batch, the gradient and the clipped one that was applied, as one vector each."""
    # The rate is too small to move a weight, so each step leaves minus that times the clipped
    # gradient in the momentum, which then starts again.
    optimizer = {"name": "sgd", "learning_rate": 2.0**-60, "clip_norm": CLIP_NORM}
    values = {
        "task": kind,
        "training": {"precision": "float32", **training},
        "optimizer": optimizer,
    }
    values |= {"data": {"loss": {"dice_weight": 0.5}}} if kind == "segmentation" else {}
    with strategy.scope():
        task, workers = new_task(kind, dropout), Workers(strategy)
    for norm in training_batch_norms(task.model) if frozen else []:
        norm.trainable = False
    batches = [batch_of(kind, amounts) for amounts in AMOUNTS]
    specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), batches[0]
    )
    whole = tf.data.Dataset.from_generator(lambda: batches, output_signature=specs).repeat()
    data = RunData(lambda _, *share: whole.map(lambda *x: part_of(x, *share)), None, 1, [])
    shared = data.distributed(0, workers)
    steps, found = Steps(task, parse_recipe(values, kind), workers, shared.element_spec), []
    momenta = [variable for variable in steps.optimizer.state if len(variable.shape)]
    for _, batch in zip(AMOUNTS, shared, strict=False):
        steps.train(batch, rate_factor=1.0)
        summed = steps.gradients(batch, 0, steps.loss_scale.factor).gradients
        plain = np.concatenate([np.ravel(workers.first(each)) for each in summed])
        found.append([plain, np.concatenate([x.numpy().ravel() for x in momenta]) * -(2.0**60)])
        for momentum in momenta:
            momentum.assign(np.zeros(momentum.shape))
    return np.array(found)


if __name__ == "__main__":
    cluster = strategy_for(None)
    np.savez(sys.argv[1], **{kind: gradients(kind, cluster) for kind in KINDS})
