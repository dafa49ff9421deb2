import functools
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_transformers as kt
from keras_transformers.training.recipe import load_recipe
from keras_transformers.training.schedule import Schedule
from tests.helpers import COLOURS, tiny_vit, write_colours

SHORT = {"training.steps": 2, "training.validations": 1}


def history(folder):
    return [json.loads(line) for line in (folder / "history.jsonl").read_text().splitlines()]


def same_weights(first, second):
    return all(map(np.array_equal, first, second, strict=True))


def own_task():
    return kt.tasks.Classification(tiny_vit(depth=1), COLOURS, 16)


def test_the_run_folder(run_folder, recipe_file):
    names = {"run.json", "recipe.yaml", "best.keras", "last.keras", "history.jsonl", "tensorboard"}
    names |= {"best.json", "report.html"}
    assert {path.name for path in run_folder.iterdir()} - {".lock"} == names
    assert load_recipe(run_folder / "recipe.yaml") == load_recipe(recipe_file)
    assert [(record["step"], record["val_top1"]) for record in history(run_folder)] == [
        (15, 1),
        (30, 1),
    ]
    events = EventAccumulator(str(run_folder / "tensorboard"), {"tensors": 0}).Reload()
    assert len(events.Tensors("train/loss")) == len(events.Tensors("train/learning_rate")) == 30
    assert [event.step for event in events.Tensors("validation/top1")] == [15, 30]


def test_the_same_seed_gives_the_same_run(run_folder, recipe_file, colours, tmp_path, capsys):
    again = kt.train(recipe_file, colours, tmp_path)
    for found, expected in zip(
        again.model.get_weights(), kt.load(run_folder).model.get_weights(), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    printed = capsys.readouterr()
    assert "ETA" in printed.err and "val_top1" in printed.err and not printed.out


def test_the_best_checkpoint_is_kept_and_returned(recipe_file, colours, tmp_path):
    class Ruin(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            if epoch == 0:
                self.good = self.model.get_weights()

        def on_train_batch_end(self, batch, logs):
            if hasattr(self, "good"):
                self.model.head.kernel.assign(0 * self.model.head.kernel)

    ruin, early = Ruin(), keras.callbacks.EarlyStopping("val_top1", mode="max")
    overrides = {"training.steps": 60, "training.validations": 4}
    result = kt.train(recipe_file, colours, tmp_path, overrides=overrides, callbacks=[ruin, early])
    assert [record["val_top1"] for record in history(tmp_path)] == [1, pytest.approx(1 / 3)]
    assert same_weights(result.model.get_weights(), ruin.good)
    assert same_weights(kt.load(tmp_path).model.get_weights(), ruin.good)
    assert not kt.load(tmp_path / "last.keras").model.head.kernel.numpy().any()


@pytest.mark.slow
def test_two_replicas_train_and_export(two_replicas, recipe_file, colours, tmp_path):
    strategy = two_replicas
    overrides = {
        "model.options.dropout": 0.1,
        "data.augmentation.mixup": 0.2,
        "training.batch_size": 7,
    }
    result = kt.train(
        recipe_file, colours, tmp_path / "run", strategy=strategy, overrides=overrides
    )
    assert len(strategy.experimental_local_results(result.model.weights[0].value)) == 2
    assert history(tmp_path / "run")[-1]["val_top1"] == 1
    for out in (tmp_path / "served", tmp_path / "a.tflite"):
        assert result.export(out, data=colours)["top1"] == 1


@pytest.mark.parametrize("gains", [True, False])
@pytest.mark.slow
def test_bfloat16_is_chosen_where_it_gains_and_not_saved(
    recipe_file, colours, tmp_path, monkeypatch, gains
):
    monkeypatch.setattr(
        "keras_transformers.training.gradients.hardware_gains_from_bfloat16", lambda: gains
    )
    task, seen = own_task(), set()
    task.model.head.activation = keras.saving.register_keras_serializable("test", "spy")(
        lambda x: (seen.add(x.dtype.name), x)[1]
    )
    # The report's predictions are in float32, like any others.
    monkeypatch.setattr("keras_transformers.training.run.write_report", lambda *_: None)
    kt.train(recipe_file, colours, tmp_path, task=task, overrides={"training.precision": "auto"})
    assert seen == {"bfloat16" if gains else "float32"}
    assert history(tmp_path)[-1]["val_top1"] == 1
    assert {layer.compute_dtype for layer in kt.load(tmp_path).model.layers} == {"float32"}


def test_a_layer_that_needs_float32_gets_it(recipe_file, colours, tmp_path, monkeypatch, capsys):
    class Shift(keras.Layer):
        def call(self, x):
            return x + tf.ones(3, tf.float32)

    monkeypatch.setattr(
        "keras_transformers.training.gradients.hardware_gains_from_bfloat16", lambda: True
    )
    layers = [
        Shift(),
        keras.layers.BatchNormalization(),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(3),
    ]
    task = kt.tasks.Classification(keras.Sequential(layers), COLOURS, 16)
    kt.train(
        recipe_file, colours, tmp_path, task=task, overrides={**SHORT, "training.precision": "auto"}
    )
    printed = capsys.readouterr().err
    assert "steps in float32" in printed and "`load` will not open this run" in printed
    assert layers[1].moving_mean.numpy().all()
    with pytest.raises(kt.UserError, match=r"(?s)Shift.*imported and registered"):
        kt.load(tmp_path)
    keras.saving.register_keras_serializable("test")(Shift)
    assert same_weights(kt.load(tmp_path).model.get_weights(), task.model.get_weights())


@pytest.mark.parametrize("start", ["run", "saved-model"])
def test_new_classes_replace_the_head_and_say_so(
    run_folder, exports, recipe_file, tmp_path, capsys, start
):
    data = write_colours(tmp_path / "data", 8, colours={"dark": (45,) * 3, "light": (200,) * 3})
    source = {"run": run_folder, **exports}[start]
    frozen = {"optimizer.groups": [{"match": "^(?!.*head)", "rate_scale": 0}]}
    result = kt.train(recipe_file, data, tmp_path / "run", start_from=source, overrides=frozen)
    assert (
        "Replaced the head of 3 classes with a new head for the 2 classes"
        in capsys.readouterr().err
    )
    assert same_weights(
        result.model.get_weights()[:-2], kt.load(run_folder).model.get_weights()[:-2]
    )
    assert kt.load(tmp_path / "run").task.labels == ["dark", "light"]


@pytest.mark.slow
def test_the_same_classes_keep_the_head(run_folder, recipe_file, colours, tmp_path, capsys):
    overrides = {**SHORT, "optimizer.learning_rate": 1e-9, "data.image_size": [20, 24]}
    overrides["schedule.head_steps"] = 5
    result = kt.train(recipe_file, colours, tmp_path, start_from=run_folder, overrides=overrides)
    assert load_recipe(tmp_path / "recipe.yaml").schedule.head_steps == 0
    assert "head" not in capsys.readouterr().err.replace(str(tmp_path), "")
    assert result.model.image_size == kt.load(tmp_path).task.preprocessing.size == (20, 24)
    assert history(tmp_path)[0]["val_top1"] == 1


def test_without_a_validation_split_a_share_is_held_out_and_recorded(
    recipe_file, colours, tmp_path
):
    kt.train(
        recipe_file,
        colours / "train",
        tmp_path,
        overrides={**SHORT, "training.validation_share": 0.25},
    )
    held_out = json.loads((tmp_path / "run.json").read_text())["held_out"]
    assert len(held_out) == 9 and all((colours / "train" / name).is_file() for name in held_out)
    loaded = kt.load(tmp_path)
    scores = loaded.evaluate(colours / "train")
    assert (scores["examples"], scores["top1"]) == (9, history(tmp_path)[0]["val_top1"])
    assert loaded.evaluate(colours / "train", split="train")["examples"] == 36
    assert loaded.evaluate(colours)["examples"] == 15

    same_names = write_colours(tmp_path / "other", per_class=12, seed=5)
    assert loaded.evaluate(same_names)["examples"] == 36
    moved = shutil.copytree(colours / "train", tmp_path / "moved")
    (moved / next(iter(held_out))).unlink()
    assert loaded.evaluate(moved)["examples"] == 8


@pytest.mark.slow
def test_length_comes_from_the_data_or_the_clock(recipe_file, colours, tmp_path):
    by_epochs = {"training.steps": None, "training.epochs": 2}
    kt.train(recipe_file, colours, tmp_path / "a", overrides=by_epochs)
    assert history(tmp_path / "a")[-1]["step"] == 12
    kt.train(recipe_file, colours, tmp_path / "b", minutes=1e-6)
    assert [record["step"] for record in history(tmp_path / "b")] == [1]


@pytest.mark.parametrize(
    ("head_steps", "expected"), [(0, [11, 21]), pytest.param(6, [16, 21], marks=pytest.mark.slow)]
)
def test_a_timed_run_leaves_out_validations_that_cost_too_much(
    recipe_file, colours, tmp_path, monkeypatch, head_steps, expected
):
    steps = []
    by_steps = functools.partial(Schedule, clock=lambda: len(steps))
    monkeypatch.setattr("keras_transformers.training.run.Schedule", by_steps)
    tick = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda at, logs: steps.append(at))
    changes = {"training.validations": 4, "schedule.head_steps": head_steps}
    options = {"overrides": changes, "callbacks": [tick]}
    kt.train(recipe_file, colours, tmp_path / "run", minutes=21 / 60, **options)
    # The 15 images cost 0.8 steps of 6, which is over a tenth of 5 steps, but not of 10.
    # The head's steps do not count.
    assert [record["step"] for record in history(tmp_path / "run")] == expected


def test_own_batches(recipe_file, colours, tmp_path):
    task = own_task()
    batches = task.dataset(colours, batch_size=5, training=True).filter(lambda images, labels: True)
    overrides = {"training.steps": None, "training.epochs": 4}
    validation = task.dataset(colours)
    kt.train(
        recipe_file,
        batches,
        tmp_path / "a",
        task=task,
        validation_data=validation,
        overrides=overrides,
    )
    assert (history(tmp_path / "a")[-1]["step"], history(tmp_path / "a")[-1]["val_top1"]) == (32, 1)
    kt.train(
        recipe_file,
        batches,
        tmp_path / "b",
        task=task,
        overrides=SHORT,
        callbacks=[keras.callbacks.TensorBoard(tmp_path / "logs")],
    )
    assert list((tmp_path / "logs").rglob("events.*"))
    with pytest.raises(kt.UserError, match=r"images of shape \(16, 16, 3\)"):
        kt.train(recipe_file, validation.unbatch(), tmp_path / "c", task=task)
    assert kt.load(tmp_path / "b").evaluate(colours)["top1"] == 1
    with pytest.raises(kt.UserError, match="repeats for ever"):
        kt.train(recipe_file, validation.repeat(), tmp_path / "c", task=task, overrides=overrides)


def test_nothing_of_the_users_is_overwritten(run_folder, recipe_file, colours, tmp_path):
    with pytest.raises(kt.UserError, match="already holds a trained run"):
        kt.train(recipe_file, colours, run_folder, task=own_task())
    (tmp_path / "recipe.yaml").write_text("mine")
    with pytest.raises(kt.UserError, match="not an empty folder"):
        kt.train(recipe_file, colours, tmp_path)


def test_a_corrupt_image_is_named(recipe_file, colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    (data / "train/red/3.jpg").write_bytes(b"<html>")
    with pytest.raises(kt.UserError, match=r"train/red/3\.jpg is damaged"):
        kt.train(recipe_file, data, tmp_path / "run")


def test_a_non_finite_loss_stops_before_it_reaches_the_weights(recipe_file, colours, tmp_path):
    task = own_task()
    good = task.dataset(colours, batch_size=5).take(2)
    batches = good.concatenate(good.map(lambda images, labels: (images * np.nan, labels)))
    with pytest.raises(kt.UserError, match="step 3: the loss is nan"):
        kt.train(recipe_file, batches, tmp_path, task=task)
    assert all(np.isfinite(weight).all() for weight in task.model.get_weights())


def test_an_interrupt_saves_first(recipe_file, colours, tmp_path):
    def interrupt(batch, logs):
        raise KeyboardInterrupt

    task, callback = own_task(), keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        kt.train(recipe_file, colours, tmp_path, task=task, callbacks=[callback])
    assert same_weights(kt.load(tmp_path).model.get_weights(), task.model.get_weights())
