import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformers as kt
from keras_transformers.training import muon
from keras_transformers.training.averaging import Averaging
from keras_transformers.training.optimizer import GroupedOptimizer, for_head_alone, rate_scales
from keras_transformers.training.recipe import (
    OptimizerSettings,
    ScheduleSettings,
    TrainingSettings,
    load_recipe,
)
from keras_transformers.training.schedule import Schedule
from keras_transformers.training.steps import Steps
from keras_transformers.training.validation import Validation
from keras_transformers.training.workers import Workers
from tests.helpers import COLOURS, normal, tiny_vit

BATCH = normal(5, 16, 16, 3), np.array([0, 1, 2, 1, 1], "int32")


def test_the_schedule_is_kerass_cosine_with_warm_up():
    schedule = Schedule(ScheduleSettings(warmup_steps=10), total_steps=50)
    reference = keras.optimizers.schedules.CosineDecay(0.0, 40, warmup_target=1.0, warmup_steps=10)
    for step in range(50):
        assert schedule.position.progress < 1
        assert schedule.rate_factor() == pytest.approx(float(reference(step + 0.5)), abs=1e-6)
        schedule.advance()
    assert schedule.position.progress == 1


@pytest.mark.parametrize(("size", "width"), [("base", 512), ("big", 1024)])
def test_the_papers_recipes_follow_its_equation_3(size, width):
    recipe = load_recipe(f"translation/transformer_{size}_wmt14_en_de")
    schedule = Schedule(recipe.schedule, recipe.training.steps)
    for step in range(1, 20_000):
        rate = recipe.optimizer.learning_rate * schedule.rate_factor()
        assert abs(rate / (width**-0.5 * min(step**-0.5, step * 4000**-1.5)) - 1) < 1e-4
        schedule.advance()


def test_the_last_checkpoints_are_averaged():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    averaging = Averaging(model, TrainingSettings(average_checkpoints=3, average_share=0.3))
    for step in range(1, 21):
        model.weights[0].assign([[step**2]])
        averaging.after_step(step / 20)
    assert model.get_weights()[0].item() == pytest.approx((14**2 + 17**2 + 20**2) / 3)


def test_minutes_stretch_the_whole_schedule_from_the_first_step():
    now, factors = [0.0], []
    settings = ScheduleSettings(decay="linear", warmup_steps=1000)
    schedule = Schedule(settings, total_steps=10_000, minutes=2, clock=lambda: now[0])
    now[0] = 500.0
    schedule.start()
    while schedule.position.progress < 1:
        factors.append(schedule.rate_factor())
        now[0] += 1 if schedule.position.step else 20
        schedule.advance()
    assert now[0] == 620
    assert np.argmax(factors) == 11 and max(factors) == pytest.approx(1)
    assert factors[-1] == pytest.approx(1 / 90)


@pytest.mark.parametrize(("minutes", "asked"), [(None, 40), (1, 12)])
def test_the_whole_curve_follows_the_heads_steps(minutes, asked):
    def factors(settings, steps, minutes):
        found = []
        schedule = Schedule(settings, steps, minutes, lambda: len(found), has_head=True)
        while schedule.position.progress < 1:
            found.append(schedule.rate_factor())
            schedule.advance()
        return found

    # Of a run of steps, the head gets a fifth at most.
    found = factors(ScheduleSettings(head_steps=asked), 60, minutes)
    assert found[:12] == pytest.approx(np.arange(12, 0, -1) / 12)
    easing = np.minimum(np.arange(1, 49) / 20, 1) if minutes else 1
    curve = np.array(factors(ScheduleSettings(), 48, minutes and 0.8))
    assert found[12:] == pytest.approx(easing * curve)
    # With time for eight more steps, the third would otherwise be at the peak.
    assert max(factors(ScheduleSettings(head_steps=52), 260, 1)[52:]) < 0.2


def test_a_functional_models_head_is_found():
    features = keras.layers.Dense(2, name="ahead")(inputs := keras.Input((2,)))
    model = keras.Model(inputs, keras.layers.Dense(3, name="head")(features))
    assert GroupedOptimizer(model, OptimizerSettings()).has_head
    alone = GroupedOptimizer(model, for_head_alone(OptimizerSettings()))
    assert [weight.path for weight in alone.variables] == ["head/kernel", "head/bias"]


def test_layer_decay_and_groups(capsys):
    paths = [
        "m/patches/kernel",
        "m/e/block_0/a",
        "m/e/block_0/b",
        "m/e/block_1/a",
        "m/e/norm",
        "m/head/w",
    ]
    groups = [{"match": "head", "rate_scale": 10}, {"match": "block_0/b|haed", "rate_scale": 0}]
    settings = OptimizerSettings(
        layer_decay=0.5, groups=[*groups, {"match": "haed", "rate_scale": 2}]
    )
    assert rate_scales(paths, settings) == [0.125, 0.25, 0, 0.5, 1, 10]
    assert "'haed' matches no weight" in capsys.readouterr().err


def trained(recipe_file, strategy, overrides, steps=3, batch=BATCH):
    recipe = load_recipe(recipe_file, overrides)
    with strategy.scope():
        keras.utils.set_random_seed(0)
        task = kt.tasks.Classification(tiny_vit(depth=1), COLOURS, 16)
    examples = tf.data.Dataset.from_tensor_slices(batch).batch(5)
    batches = strategy.experimental_distribute_dataset(examples)
    graphs = Steps(task, recipe, Workers(strategy), batches.element_spec)
    logs = [graphs.train(next(iter(batches)), 1.0) for _ in range(steps)]
    validation = Validation(task, recipe.data, Workers(strategy), "float32", examples)
    return task.model, logs, validation.scores()


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_a_step_is_kerass_fit(recipe_file, name):
    shared = {"learning_rate": 0.01, "weight_decay": 0.3}
    settings = {"name": name, "clip_norm": 0.5, "epsilon": 1e-4, **shared}
    overrides = {"optimizer": settings, "data.label_smoothing": 0.1}
    model, logs, _ = trained(recipe_file, tf.distribute.get_strategy(), overrides)
    assert logs[0]["gradient_norm"] > 0.5

    keras.utils.set_random_seed(0)
    reference = tiny_vit(depth=1)
    optimizer = keras.optimizers.AdamW(global_clipnorm=0.5, epsilon=1e-4, **shared)
    if name == "sgd":
        optimizer = keras.optimizers.SGD(global_clipnorm=0.5, momentum=0.9, **shared)
    optimizer.exclude_from_weight_decay([w for w in reference.weights if w.name != "kernel"])
    reference.compile(optimizer, keras.losses.CategoricalCrossentropy(True, label_smoothing=0.1))
    for _ in range(3):
        reference.train_on_batch(BATCH[0], np.eye(3)[BATCH[1]])
    for found, expected in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("examples", "overrides"),
    [(5, {}), (5, {"optimizer.clip_norm": 0.1, "training.xla": True}), (1, {})],
    ids=["unequal shards", "clipped and compiled", "one empty shard"],
)
def test_two_replicas_equal_one_device(recipe_file, two_replicas, examples, overrides):
    overrides = {"optimizer.name": "sgd", "optimizer.layer_decay": 0.5, **overrides}
    batch = tuple(part[:examples] for part in BATCH)
    strategies = tf.distribute.get_strategy(), two_replicas
    one, two = (trained(recipe_file, strategy, overrides, batch=batch) for strategy in strategies)
    for found, expected in zip(two[0].get_weights(), one[0].get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    for found, expected in zip([*two[1], two[2]], [*one[1], one[2]], strict=True):
        assert found == pytest.approx(expected, rel=1e-5)


def test_each_group_moves_at_its_own_rate(recipe_file):
    def moves(groups):
        overrides = {"optimizer.name": "sgd", "optimizer.groups": groups}
        model = trained(recipe_file, tf.distribute.get_strategy(), overrides, steps=1)[0]
        keras.utils.set_random_seed(0)
        pairs = zip(model.weights, tiny_vit(depth=1).get_weights(), strict=True)
        return {weight.path: weight.numpy() - start for weight, start in pairs}

    plain = moves([])
    grouped = moves([{"match": "head", "rate_scale": 3}, {"match": "patches", "rate_scale": 0}])
    for path, move in plain.items():
        scale = 3 if "head" in path else 0 if "patches" in path else 1
        np.testing.assert_allclose(grouped[path], scale * move, atol=1e-6)


@pytest.mark.parametrize("shape", [(2, 8, 24), (2, 24, 8)])
def test_orthogonalising_keeps_the_singular_vectors(shape):
    matrices = 1e-6 * normal(*shape)
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ muon.orthogonalised(tf.constant(matrices)).numpy() @ right.mT
    values = core.diagonal(axis1=1, axis2=2)
    assert values.min() > 0.6 and values.max() < 1.25
    np.testing.assert_allclose(core, values[..., None] * np.eye(8), atol=0.06)
    assert not muon.orthogonalised(tf.zeros(shape)).numpy().any()


def test_muon_is_kerass(monkeypatch):
    monkeypatch.setattr(muon, "hardware_gains_from_bfloat16", lambda: False)
    shapes = [(6, 10), (10, 6), (6, 10)]
    ours, theirs = ([keras.Variable(normal(*shape)) for shape in shapes] for _ in range(2))
    own = muon.Muon(ours, 0.9, [0.0] * 3)
    reference = keras.optimizers.Muon(0.01, momentum=0.9, weight_decay=None, ns_steps=5)
    for step in range(3):
        gradients = [tf.constant(normal(*x, seed=3 * step + at + 1)) for at, x in enumerate(shapes)]
        own.apply(gradients, tf.constant([0.01] * 3))
        reference.apply(gradients, theirs)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_muon_on_two_replicas_equals_one_device(recipe_file, two_replicas, monkeypatch):
    monkeypatch.setattr(muon, "hardware_gains_from_bfloat16", lambda: False)
    overrides = {
        "optimizer": {"name": "muon", "weight_decay": 0.1, "clip_norm": 0.1, "epsilon": 1e-3}
    }
    strategies = tf.distribute.get_strategy(), two_replicas
    one, two = (trained(recipe_file, strategy, overrides)[0] for strategy in strategies)
    keras.utils.set_random_seed(0)
    start = tiny_vit(depth=1).get_weights()
    for found, expected, first in zip(two.get_weights(), one.get_weights(), start, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert first.ndim < 2 or np.abs(found - first).max() > 1e-4
