"""One small SETR is trained, and then used in every way."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score

import keras_transformers as kt
from keras_transformers.tasks import Classification, Segmentation
from tests.helpers import (
    COLOURS,
    encode,
    run_example,
    run_python,
    scene,
    tiny_setr,
    tiny_vit,
    write_picture,
    write_scenes,
)

IDS = [0, 7, 200]
ONE_STEP = {"training.steps": 1, "training.validations": 1, "training.precision": "float32"}


@pytest.fixture(scope="module")
def run(tmp_path_factory, segmentation_recipe, scenes):
    keras.utils.set_random_seed(0)
    task = Segmentation(tiny_setr(), COLOURS, 16, class_ids=IDS, short_side=28)
    folder = tmp_path_factory.mktemp("segmenter") / "run"
    kt.train(segmentation_recipe, scenes, folder, task=task)
    return folder


@pytest.fixture(scope="module")
def segmenter(run):
    return kt.load(run)


@pytest.fixture(scope="module")
def served(segmenter, tmp_path_factory):
    return Path(segmenter.export(tmp_path_factory.mktemp("served"))["path"])


def check_against_scikit_learn(predictor, data, pairs, to_id, void):
    true = np.concatenate([np.array(Image.open(mask)).ravel() for _, mask in pairs])
    results = predictor.predict([image for image, _ in pairs])
    found = np.concatenate([result["mask"].ravel() for result in results])[true != void]
    true, scores = to_id(true[true != void]), predictor.evaluate(data)
    ious = jaccard_score(true, found, average=None)
    assert scores["miou"] == pytest.approx(ious.mean(), abs=1e-9) and ious.mean() > 0
    assert list(scores["iou_by_class"].values()) == pytest.approx(ious, abs=1e-9)
    assert scores["pixel_accuracy"] == pytest.approx(accuracy_score(true, found), abs=1e-9)
    return scores


def test_training_finds_the_colours_and_scores_as_scikit_learn(segmenter, run, scenes):
    pairs = [(path, scenes / "valannot" / path.name) for path in (scenes / "val").iterdir()]
    scores = check_against_scikit_learn(segmenter, scenes, pairs, np.array(IDS).take, void=3)
    logged = json.loads((run / "history.jsonl").read_text())
    assert scores["miou"] > 0.85 and logged["val_miou"] == pytest.approx(scores["miou"], abs=1e-4)


@pytest.mark.parametrize(("name", "classes"), [("voc2012-seg", 21), ("ade20k-sample", 150)])
def test_public_data_sets_load_as_they_are_and_score_as_scikit_learn(shared_data, name, classes):
    data, is_voc = shared_data / name, name.startswith("voc")
    examples = Segmentation(None, "ab").open(data).read(None)
    assert (len(examples), len(examples.class_names)) == (23 if is_voc else 3, classes)
    assert examples.class_names[1] == ("aeroplane" if is_voc else "building, edifice")
    model = keras.Sequential([keras.layers.Conv2D(classes, 4, 4)])
    task = Segmentation(model, examples.class_names, 32, class_ids=examples.class_ids)
    pairs = [(image.path, image.mask) for image in examples.images]
    check_against_scikit_learn(kt.load(task), data, pairs, np.asarray, void=255 if is_voc else 0)


@pytest.mark.parametrize("options", [{"whole": True}, {"scales": [0.75, 1.25], "flip": True}])
def test_the_other_ways_to_look_find_the_colours_too(segmenter, scenes, options):
    scores = segmenter.configured(**options).evaluate(scenes)
    assert 0.85 < scores["miou"] != segmenter.evaluate(scenes)["miou"]


def test_a_validation_is_reckoned_by_its_windows(segmenter, tmp_path):
    data = write_scenes(tmp_path, "val", 1)
    windows = sum(len(images) for images, _ in segmenter.task.dataset(data))
    assert windows > 1
    cost = segmenter.task.validation_cost(segmenter.task.open(data).read(None))
    assert cost == pytest.approx(windows / 3)


def test_a_class_that_is_ignored_is_not_averaged(segmenter, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "classes.txt").write_text("\n".join([*COLOURS, "void"]))
    (data / "valannot/0.png").unlink()
    for path in data.glob("*annot/*"):
        write_picture(path, np.array(Image.open(path)) % 3)
    assert set(segmenter.configured(ignore=0).evaluate(data)["iou_by_class"]) == {"green", "red"}
    with pytest.raises(kt.UserError, match="ignore"):
        segmenter.configured(ignore=70_000)


def test_the_saved_model_gives_a_png_of_each_images_size(segmenter, served):
    sizes = [(389, 480), (256, 832), (1, 1)]
    images = [encode(scene(*size)[0]) for size in sizes]
    outputs = tf.saved_model.load(str(served)).signatures["serving_default"](tf.constant(images))
    assert outputs["image_size"].numpy().tolist() == [*map(list, sizes)]
    for png, size, own in zip(outputs["mask_bytes"], sizes, segmenter.predict(images), strict=True):
        assert own["mask"].shape == size
        np.testing.assert_array_equal(tf.io.decode_png(png)[..., 0], own["mask"])


def test_the_command_writes_a_mask_and_an_overlay_and_goes_on_after_a_bad_file(served, tmp_path):
    pixels, mask = scene(60, 90)
    (tmp_path / "bad.png").write_text("no picture")
    inputs = [tmp_path / "bad.png", write_picture(tmp_path / "a.png", pixels)]
    command = [
        "-m",
        "keras_transformers",
        "predict",
        served,
        *inputs,
        "--json",
        "--scales",
        "1,1.2",
    ]
    process = run_python(*command, "--out", tmp_path)
    assert process.returncode == 2 and "bad.png" in process.stderr, process.stderr
    result = json.loads(process.stdout)
    assert np.mean(np.array(Image.open(result["mask"]))[1:] == np.take(IDS, mask[1:])) > 0.9
    assert {(each["id"], each["label"]) for each in result["classes"]} == {
        *zip(IDS, COLOURS, strict=True)
    }
    overlay = np.array(Image.open(result["picture"]))
    assert overlay.shape[0] >= 60 and overlay[:, 95:].min() < 60 < 250 < overlay[:, 95:].max()


def test_the_tflite_slides_the_same_window_at_a_size_of_ones_choice(segmenter, scenes, tmp_path):
    segmenter.export(tmp_path / "a.tflite", size=(16, 22))
    both = kt.load(tmp_path / "a.tflite"), kt.load(segmenter.task.at_size((16, 22)))
    found, expected = (each.evaluate(scenes)["miou"] for each in both)
    assert found == pytest.approx(expected, abs=1e-3)
    path = write_picture(tmp_path / "a.png", scene(28, 61)[0])
    written = Image.open(tmp_path / run_example(tmp_path / "a.tflite", path, tmp_path)["mask"])
    np.testing.assert_array_equal(written, kt.load(tmp_path / "a.tflite").predict(path)[0]["mask"])
    with pytest.raises(kt.UserError, match="fixed settings"):
        kt.load(tmp_path / "a.tflite", whole=True)
    with pytest.raises(kt.UserError, match="need one size"):
        segmenter.configured(whole=True).export(tmp_path / "b.tflite")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("view", "options"),
    [({"whole": True, "flip": True}, {}), ({}, {"xla": True, "precision": "bfloat16"})],
)
def test_other_saved_models_keep_the_score(segmenter, scenes, tmp_path, view, options):
    assert (
        segmenter.configured(**view).export(tmp_path / "a", data=scenes, **options)["miou"] > 0.85
    )


@pytest.mark.slow
def test_a_vit_becomes_the_backbone_and_a_segmenter_gets_new_classes(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data", ignore=shutil.ignore_patterns("val*"))
    kt.load(Classification(tiny_vit(), COLOURS, 16)).export(tmp_path / "vit")
    small = ONE_STEP | {
        "data.image_size": [20, 20],
        "model.options": {"head": "mla", "channels": 4},
    }
    options = {"start_from": tmp_path / "vit", "overrides": small | {"data.ignore": 3}}
    first = kt.train("segmentation/setr_finetune", data, tmp_path / "first", **options)
    steps = first.task.preprocessing
    assert (steps.mean[0], steps.short_side, first.task.ignore, len(first.held_out)) == (
        0.5,
        30,
        3,
        1,
    )

    (data / "classes.txt").write_text("a\nb\nc\nd\ne")
    options = {
        "start_from": tmp_path / "first",
        "overrides": ONE_STEP | {"data.image_size": [16, 24]},
    }
    second = kt.train("segmentation/setr_finetune", data, tmp_path / "second", **options)
    assert second.task.labels == [*"abce"] and second.model.head == "mla"


@pytest.mark.slow
def test_a_batch_that_is_all_ignored_trains_with_a_finite_loss(segmentation_recipe, tmp_path):
    batch = np.ones((2, 16, 16, 3), "float32"), np.full((2, 16, 16), 255, "uint8")
    batches, task = (
        tf.data.Dataset.from_tensors(batch),
        Segmentation(tiny_setr("naive"), COLOURS, 16),
    )
    options = {"task": task, "overrides": ONE_STEP, "validation_data": batches}
    kt.train(segmentation_recipe, batches, tmp_path, **options)
    logged = json.loads((tmp_path / "history.jsonl").read_text())
    assert logged["loss"] == logged["val_loss"] == 0
    assert all(np.isfinite(weight).all() for weight in task.model.get_weights())


@pytest.mark.slow
def test_two_replicas_share_their_batch_statistics(
    scenes, segmentation_recipe, two_replicas, tmp_path
):
    logs, start = [], tiny_setr().get_weights()
    for name, strategy in (("one", tf.distribute.get_strategy()), ("two", two_replicas)):
        with strategy.scope():
            task = Segmentation(tiny_setr(), COLOURS, 16)
        task.model.set_weights(start)
        overrides = {"training.steps": 3, "training.batch_size": 3, "optimizer.name": "sgd"}
        options = {"task": task, "strategy": strategy, "overrides": overrides}
        kt.train(segmentation_recipe, scenes, tmp_path / name, **options)
        logs.append(json.loads((tmp_path / name / "history.jsonl").read_text()) | {"seconds": 0})
    assert logs[1] == pytest.approx(logs[0], rel=1e-3)


@pytest.mark.slow
def test_a_softmax_model_of_ones_own_and_of_one_size_fits_on_the_tasks_batches(scenes):
    images = keras.Input((16, 24, 3))
    model = keras.Model(images, keras.layers.Conv2D(3, 1, activation="softmax")(images))
    task = Segmentation(model, COLOURS, (16, 24))
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=255)
    model.compile(keras.optimizers.Adam(0.2), loss)
    batches = task.dataset(scenes, training=True)
    model.fit(batches, epochs=6, verbose=0, shuffle=False)
    assert model.evaluate(task.dataset(scenes), verbose=0) < 0.3
    assert not task.from_logits and kt.load(task).evaluate(scenes)["miou"] > 0.85
    with pytest.raises(kt.UserError, match="one size only"):
        kt.load(task, whole=True)
    with pytest.raises(kt.UserError, match="With 2 labels the model must give"):
        Segmentation(model, "ab", (16, 24))


PEAK_MEMORY = """
import pathlib, re, sys
import keras_transformers as kt

model = kt.models.SETR.from_preset("setr_pup_b16", num_classes=150, image_size=512)
options = {"scales": [0.5, 1.0], "flip": True} if sys.argv[2] == "several" else {}
task = kt.tasks.Segmentation(model, range(150), 512)
kt.load(task, **options).predict(sys.argv[1], out=sys.argv[3])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("views", ["one", "several"])
def test_twelve_million_pixels_and_150_classes_need_under_4_gb(tmp_path, views):
    path = write_picture(tmp_path / "large.jpg", scene(3000, 4000)[0])
    process = run_python("-c", PEAK_MEMORY, path, views, tmp_path)
    assert process.returncode == 0, process.stderr
    print("Peak memory in kB:", process.stdout)
    assert Image.open(tmp_path / "large.mask.png").size == (4000, 3000)
    assert int(process.stdout) * 1024 < 4e9
