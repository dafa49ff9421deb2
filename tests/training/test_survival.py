import json
import random
import resource
import shutil
import signal
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformers as kt
from keras_transformers.storage import user_path
from keras_transformers.training import folder_lock, run_folder
from keras_transformers.training.recipe import ScheduleSettings
from keras_transformers.training.schedule import Schedule
from tests import helpers
from tests.training.processes import started, wait_for

RANDOM = {
    "model.options.dropout": 0.1,
    "data.augmentation.mixup": 0.2,
    "training.average_checkpoints": 4,
    "training.average_share": 0.6,
}


def after_steps(count, action):
    seen = iter(range(1, 10**9))
    return keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: action() if next(seen) == count else None
    )


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def outcome(folder):
    lines = [*map(json.loads, (folder / "history.jsonl").read_text().splitlines())]
    weights = [kt.load(folder / f"{x}.keras").model.get_weights() for x in ("best", "last")]
    return [line | {"seconds": 0} for line in lines], [w.tobytes() for x in weights for w in x]


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, recipe_file, colours):
    """A run that had Ctrl-C after 20 of its 30 steps."""
    out = tmp_path_factory.mktemp("stopped")
    with pytest.raises(KeyboardInterrupt):
        kt.train(recipe_file, colours, out, overrides=RANDOM, callbacks=[after_steps(20, ctrl_c)])
    return out


@pytest.fixture
def out(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "run")


def test_the_same_command_ends_as_an_undisturbed_run(out, recipe_file, colours, tmp_path, capsys):
    kt.train(recipe_file, colours, out, overrides=RANDOM | {"training.checkpoint_minutes": 5})
    assert "Resuming after step 20" in capsys.readouterr().err
    calm = kt.train(recipe_file, colours, tmp_path / "calm", overrides=RANDOM)
    assert outcome(out) == outcome(tmp_path / "calm") and not (out / "resume.npz").exists()
    again = kt.train(recipe_file, colours, out, overrides=RANDOM)
    assert "which has finished" in capsys.readouterr().err
    assert all(
        map(np.array_equal, again.model.get_weights(), calm.model.get_weights(), strict=True)
    )


def test_the_head_trains_alone_at_first_across_a_stop(recipe_file, colours, tmp_path, capsys):
    changes = {"schedule.head_steps": 2, "training.steps": 10, "training.validations": 1}
    changes["optimizer.groups"] = [{"match": "misspelt", "rate_scale": 2}]
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            seen.append({x.path: x.numpy().tobytes() for x in self.model.trainable_weights})

    kt.train(recipe_file, colours, tmp_path / "calm", overrides=changes, callbacks=[Watch()])
    assert capsys.readouterr().err.count("matches no weight") == 1
    moved = [{path for path in now if now[path] != seen[0][path]} for now in seen]
    assert moved[1] == moved[2] == {"vit/head/kernel", "vit/head/bias"}
    assert moved[3] == set(seen[0])
    arguments = recipe_file, colours, tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        kt.train(*arguments, overrides=changes, callbacks=[after_steps(1, ctrl_c)])
    kt.train(*arguments, overrides=changes)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "calm")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["translation", "detection", "segmentation"])
def test_every_task_resumes_from_packed_data(kind, request, tmp_path):
    data = {"translation": "numbers", "detection": "squares", "segmentation": "scenes"}[kind]
    languages = {"source": "en", "target": "de"} if kind == "translation" else {}
    kt.pack(kind, request.getfixturevalue(data), tmp_path / "data", **languages)
    changes = {"training.steps": 70, "training.validations": 2}
    if kind == "detection":
        # The last bit of their gradient differs even between two calls on the same batch.
        changes["optimizer.groups"] = [{"match": "queries", "rate_scale": 0}]

    def train(name, *callbacks):
        keras.utils.set_random_seed(0)
        task = None
        if kind == "detection":
            task = kt.tasks.Detection(
                helpers.tiny_detector(kt.models.DETR), helpers.COLOURS, short_side=48, long_side=64
            )
        elif kind == "segmentation":
            task = kt.tasks.Segmentation(helpers.tiny_setr(), helpers.COLOURS, 16)
        recipe = request.getfixturevalue(f"{kind}_recipe")
        kt.train(
            recipe,
            tmp_path / "data",
            tmp_path / name,
            task=task,
            overrides=changes,
            callbacks=callbacks,
        )

    # The first stop is where a validation is due, and the second in a later pass over the data.
    for steps in (35, 25):
        with pytest.raises(KeyboardInterrupt):
            train("run", after_steps(steps, ctrl_c))
    train("run")
    train("calm")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "calm")


def test_a_run_resumes_with_another_pythons_unicode(translation_recipe, numbers, tmp_path):
    def train(*callbacks):
        short = {"training.steps": 2, "training.validations": 1}
        options = {"source": "en", "target": "de", "overrides": short, "callbacks": callbacks}
        kt.train(translation_recipe, numbers, tmp_path, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("keras_transformers.data.vocabulary._normalization_rules", lambda: "9\t20\n")
        train(keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: 1 / 0))
    steps = []
    train(keras.callbacks.LambdaCallback(on_train_batch_end=lambda at, logs: steps.append(at)))
    assert steps == [1]


def test_another_recipe_other_data_or_a_damaged_state_is_refused(
    out, recipe_file, colours, tmp_path
):
    def refused(message, data=colours, overrides=RANDOM, **options):
        with pytest.raises(kt.UserError, match=message):
            kt.train(recipe_file, data, out, overrides=overrides, **options)

    before = {path: path.read_bytes() for path in out.glob("[!.]*.*")}
    refused(
        "optimizer.learning_rate was 0.01, not 0.1",
        overrides=RANDOM | {"optimizer.learning_rate": 0.1},
    )
    refused("--minutes was None, not 1", minutes=1)
    moved = shutil.copytree(colours, tmp_path / "data")
    (moved / "train/red/0.jpg").rename(moved / "train/blue/red.jpg")
    refused("other examples", moved)
    with folder_lock.locked(out):
        refused("Another process is training")
    assert before == {path: path.read_bytes() for path in out.glob("[!.]*.*")}
    (out / "resume.npz").write_bytes(before[out / "resume.npz"][:-99])
    refused("resume.npz is damaged")
    (out / "resume.npz").unlink()
    refused("cannot resume without its resume.npz")


def test_a_model_of_the_users_own_resumes_only_as_itself(recipe_file, tmp_path):
    def train(activation, *callbacks):
        layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4, activation)]
        model = keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.Dense(3)])
        task = kt.tasks.Classification(model, helpers.COLOURS, 8)
        batches = tf.data.Dataset.from_tensors((helpers.normal(3, 8, 8, 3), [0, 1, 2]))
        kt.train(recipe_file, batches, tmp_path, task=task, callbacks=callbacks)

    with pytest.raises(KeyboardInterrupt):
        train("relu", after_steps(3, ctrl_c))
    with pytest.raises(kt.UserError, match="a run of another model"):
        train("tanh")
    train("relu", after_steps(28, pytest.fail))


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.slow
def test_a_backbone_built_apart_is_in_the_group_that_its_run_began_with(
    is_marked, recipe_file, tmp_path, monkeypatch
):
    def train(*callbacks):
        inputs = keras.Input((8, 8, 3))
        backbone = keras.Model(inputs, keras.layers.Conv2D(4, 8, name="features")(inputs))
        start = backbone.get_weights()[0]
        model = keras.Sequential([inputs, backbone, keras.layers.Flatten(), keras.layers.Dense(3)])
        model.backbone = backbone
        options = {"task": kt.tasks.Classification(model, helpers.COLOURS, 8)}
        options["overrides"] = {"optimizer.groups": [{"match": "backbone/", "rate_scale": 0}]}
        batches = tf.data.Dataset.from_tensors((helpers.normal(3, 8, 8, 3), [0, 1, 2]))
        kt.train(recipe_file, batches, tmp_path, callbacks=callbacks, **options)
        return start, backbone.get_weights()[0]

    def unmarked(*arguments, describe=run_folder._description):
        return {k: x for k, x in describe(*arguments).items() if k != "groups_match_any_backbone"}

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if not is_marked:
            patch.setattr(run_folder, "_description", unmarked)
        train(after_steps(3, ctrl_c))
    keras.utils.set_random_seed(0)
    assert np.array_equal(*train(after_steps(28, pytest.fail))) == is_marked


def test_a_full_disk_damages_no_checkpoint(out, recipe_file, colours):
    before = {path: path.read_bytes() for path in out.glob("[!.]*.*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = after_steps(2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    changes = RANDOM | {"training.checkpoint_minutes": 9}
    try:
        with pytest.raises(kt.UserError, match=r"Cannot write .*last.keras: File too large"):
            kt.train(recipe_file, colours, out, overrides=changes, callbacks=[fill])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(path.read_bytes() == before[path] for path in before if path.suffix != ".jsonl")
    assert not list(out.glob(".partial*"))


def test_weights_that_are_not_finite_replace_no_checkpoint(out, recipe_file, colours):
    before = (out / "last.keras").read_bytes(), (out / "resume.npz").read_bytes()
    ruin = after_steps(2, lambda: ruin.model.head.bias.assign([np.inf] * 3))
    with pytest.raises(kt.UserError, match=r"step 23: the loss is nan, in cross_entropy"):
        kt.train(recipe_file, colours, out, overrides=RANDOM, callbacks=[ruin])
    assert before == ((out / "last.keras").read_bytes(), (out / "resume.npz").read_bytes())


def test_time_that_was_used_stays_used():
    now = [0.0]
    first, second = (Schedule(ScheduleSettings(), 9, 2, lambda: now[0]) for _ in "12")
    for now[0] in (20.0, 70.0):
        first.advance()
    now[0], second.position = 5000.0, first.position
    second.start()
    now[0] += 25
    second.advance()
    assert (second.position.progress, second.seconds_left) == (0.75, 25)


def test_a_remote_folder_is_locked_by_its_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_lock, "SECONDS_BETWEEN_BEATS", 0.05)
    monkeypatch.setattr(folder_lock, "BEATS_AWAITED", 20)
    (tmp_path / ".lock").write_text("left by a killed process")
    folder = user_path(f"file://{tmp_path}")
    with (
        folder_lock.locked(folder),
        pytest.raises(kt.UserError, match="Another process"),
        folder_lock.locked(folder),
    ):
        pass
    assert not list(tmp_path.iterdir())


def test_data_runs_and_models_go_through_gfile(
    recipe_file, colours, run_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(folder_lock, "SECONDS_BETWEEN_BEATS", 0.05)
    monkeypatch.chdir(tmp_path)
    data, out = f"file://{colours}", f"file://{tmp_path}/run"
    with pytest.raises(KeyboardInterrupt):
        kt.train(recipe_file, data, out, callbacks=[after_steps(7, ctrl_c)])
    kt.train(recipe_file, data, out)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert outcome(tmp_path / "run") == outcome(run_folder)
    assert kt.load(out).predict(f"{data}/train/red/1*.jpg")[2]["classes"][0]["label"] == "red"
    with pytest.raises(kt.UserError, match="nowhere://b/data: this TensorFlow has no file system"):
        kt.train(recipe_file, "nowhere://b/data", tmp_path / "other")


@pytest.mark.slow
def test_twenty_kills_and_a_sigterm_change_no_weight(recipe_file, colours, tmp_path):
    changes = RANDOM | {"training.steps": 400, "training.validations": 20}
    out, log, moments = tmp_path / "run", tmp_path / "log", random.Random(0)
    command = ["-m", "keras_transformers", "train", recipe_file, "--data", colours, "--out", out]
    # Saving at every step, it is mostly killed while it writes.
    command += [f"--set={k}={x}" for k, x in (changes | {"training.checkpoint_minutes": 0}).items()]
    resumed = set()
    for attempt in range(21):
        with started(*command, log=log) as process:
            sign = "Training on" if attempt % 7 == 0 else "ETA"
            wait_for(lambda sign=sign: sign in log.read_text(), process)
            time.sleep(moments.uniform(0, 1.5))
            process.send_signal(number := signal.SIGTERM if attempt == 10 else signal.SIGKILL)
            assert process.wait(60) == -number
        assert ("Saved after step" in log.read_text()) == (attempt == 10)
        resumed |= {line for line in log.read_text().splitlines() if "Resuming" in line}
    with started(*command[:-1], log=log) as process:
        assert process.wait(300) == 0, log.read_text()
    kt.train(recipe_file, colours, tmp_path / "calm", overrides=changes)
    print(len(resumed), "different steps were resumed from.")
    assert len(resumed) > 10 and outcome(out) == outcome(tmp_path / "calm")
