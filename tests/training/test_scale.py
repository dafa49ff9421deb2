import functools
import json
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformers as kt
from keras_transformers.training import steps
from keras_transformers.training.randomness import reseed
from tests.helpers import COLOURS, TINY_RECIPE
from tests.training.processes import two_workers, wait_for
from tests.training.shared_out import CLIP_NORM, KINDS, gradients, new_task

ONE_DEVICE = tf.distribute.get_strategy()
on_one_device = functools.cache(lambda kind, **options: gradients(kind, ONE_DEVICE, **options))


def quick(*kinds):
    return [x if x in kinds else pytest.param(x, marks=pytest.mark.slow) for x in KINDS]


def assert_same(found, expected, tolerance=1e-5):
    norms = np.linalg.norm(expected, axis=-1)
    assert (norms[:, 0] > 2 * CLIP_NORM).all() and norms[:, 1] == pytest.approx(CLIP_NORM, rel=1e-3)
    errors = np.linalg.norm(found - expected, axis=-1) / norms
    print("The largest relative error:", errors.max())
    assert errors.max() < tolerance


@pytest.mark.parametrize("kind", quick("segmentation"))
def test_two_replicas_give_the_gradient_of_one_device(kind, two_replicas):
    assert_same(gradients(kind, two_replicas), on_one_device(kind))


@pytest.mark.parametrize("kind", quick("translation"))
def test_accumulation_gives_the_gradient_of_the_whole_batch(kind):
    frozen = {"frozen": True} if kind == "segmentation" else {}
    found = gradients(kind, ONE_DEVICE, accumulation=2, **frozen)
    assert_same(found, on_one_device(kind, **frozen))


@pytest.mark.slow
def test_two_workers_give_the_gradient_of_one_device(tmp_path):
    with two_workers(
        lambda n: ["-m", "tests.training.shared_out", tmp_path / f"{n}"], tmp_path
    ) as workers:
        assert [worker.wait(600) for worker in workers] == [0, 0], (tmp_path / "0.log").read_text()
    for kind in KINDS:
        for index in range(2):
            assert_same(np.load(tmp_path / f"{index}.npz")[kind], on_one_device(kind))


@pytest.mark.parametrize("kind", quick("classification"))
def test_recomputation_draws_the_same_dropout_again(kind):
    assert_same(
        gradients(kind, ONE_DEVICE, dropout=0.2, recompute=True), on_one_device(kind, dropout=0.2)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_saving_of_memory_together_on_two_replicas(kind, two_replicas):
    frozen = {"frozen": True} if kind == "segmentation" else {}
    options = {"accumulation": 2, "recompute": True, "precision": "float16"}
    assert_same(
        gradients(kind, two_replicas, **options, **frozen),
        on_one_device(kind, precision="float16", **frozen),
        0.05,
    )


def test_a_loss_scale_that_overflows_is_lowered_and_no_step_is_lost(monkeypatch):
    monkeypatch.setattr(steps, "FIRST_LOSS_SCALE", 2.0**30)
    found = gradients("classification", ONE_DEVICE, precision="float16")
    assert_same(found, on_one_device("classification"), 0.01)


def test_replicas_drop_other_units(two_replicas):
    with two_replicas.scope():
        model = keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5)])

    def dropped():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        reseed(model, 0, tf.cast(replica, tf.int64))
        return model(tf.ones((1, 64)), training=True)

    run = tf.function(lambda: two_replicas.run(dropped).values)
    assert not np.array_equal(*run()) and np.array_equal(run(), run())


@pytest.mark.slow
def test_a_batch_norm_of_the_users_own_is_synchronised(
    two_replicas, recipe_file, colours, tmp_path
):
    def statistics(strategy, out):
        with strategy.scope():
            norm, pool = keras.layers.BatchNormalization(), keras.layers.GlobalAveragePooling2D()
            task = kt.tasks.Classification(keras.Sequential([norm, pool]), COLOURS, 16)
        kt.train(recipe_file, colours, out, task=task, overrides={"training.steps": 2})
        return np.array(
            [
                np.asarray(copy)
                for copy in strategy.experimental_local_results(norm.moving_mean.value)
            ]
        )

    shared, alone = statistics(two_replicas, tmp_path / "a"), statistics(ONE_DEVICE, tmp_path / "b")
    np.testing.assert_allclose(shared, [alone[0]] * 2, rtol=1e-4)


def test_a_model_from_outside_the_strategy_is_refused(two_replicas, recipe_file, colours, tmp_path):
    with pytest.raises(kt.UserError, match=r"inside `with strategy.scope"):
        kt.train(recipe_file, colours, tmp_path, task=new_task(KINDS[0]), strategy=two_replicas)


def test_an_empty_part_leaves_a_batch_norms_statistics_alone(recipe_file, tmp_path):
    norm = keras.layers.BatchNormalization(momentum=0.5)
    model = keras.Sequential([norm, keras.layers.GlobalAveragePooling2D()])
    task, changes = kt.tasks.Classification(model, COLOURS, 2), {"steps": 1, "accumulation": 2}
    batches = tf.data.Dataset.from_tensors((np.full((2, 2, 3), 8, "float32"), 0)).batch(4)
    kt.train(recipe_file, batches, tmp_path, task=task, overrides={"training": changes})
    assert norm.moving_mean.numpy().tolist() == [4] * 3


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{'cluster': 1}", "TF_CONFIG is not valid JSON"),
        ('{"cluster": {"worker": ["a"], "ps": ["b"]}}', "a chief and workers only"),
        ('{"cluster": {"worker": ["a", "b"]}, "task": {"index": 2}}', "worker 2"),
    ],
)
def test_a_wrong_tf_config_is_explained(
    config, message, recipe_file, colours, tmp_path, monkeypatch
):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(kt.UserError, match=message):
        kt.train(recipe_file, colours, tmp_path)


@pytest.mark.slow
def test_a_job_whose_worker_is_killed_or_stopped_resumes(colours, tmp_path):
    (recipe := tmp_path / "recipe.yaml").write_text(TINY_RECIPE)
    changes = [
        "training.steps=120",
        "training.checkpoint_minutes=0.002",
        "model.options.dropout=0.1",
        "schedule.head_steps=5",
    ]
    changes += ["training.accumulation=2", "training.recompute=true", "training.precision=float16"]

    def job(out):
        command = ["-m", "keras_transformers", "train", recipe, "--data", colours, "--out", out]
        return two_workers(lambda _: [*command, *(f"--set={x}" for x in changes)], tmp_path)

    def output(index):
        text = (tmp_path / f"{index}.log").read_text()
        assert "Traceback" not in text, text
        return text

    calm, out = tmp_path / "calm", tmp_path / "run"
    with job(calm) as workers:
        assert [worker.wait(300) for worker in workers] == [0, 0], output(0) + output(1)
    assert len(list((calm / "tensorboard").iterdir())) == 1
    with job(out) as (chief, other):
        wait_for((out / "resume.npz").exists, chief)
        other.kill()
        assert chief.wait(300) != 0
        print(output(0))
    with job(out) as (chief, other):
        wait_for(lambda: "ETA" in output(1), chief)
        other.terminate()
        assert [chief.wait(300), other.wait(300)] == [-signal.SIGTERM] * 2, output(0)
        assert "Resuming after" in output(0) and "Saved after" in output(0)
    with job(out) as workers:
        assert [worker.wait(300) for worker in workers] == [0, 0], output(0) + output(1)
    found, expected = (kt.load(x / "last.keras").model.get_weights() for x in (out, calm))
    assert all(map(np.array_equal, found, expected, strict=True))
    assert json.loads((out / "history.jsonl").read_text().splitlines()[-1])["val_top1"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_two_replicas_go_on_from_the_head_to_all_weights(
    recipe_file, colours, two_replicas, tmp_path, precision
):
    changes = {"schedule.head_steps": 5, "training.precision": precision}
    trained = kt.train(recipe_file, colours, tmp_path, overrides=changes, strategy=two_replicas)
    assert trained.evaluate(colours)["top1"] == 1
