"""One small two-stage detector is trained, and then used in every way."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_transformers as kt
from keras_transformers.models import DETR, DeformableDETR, ResNet
from keras_transformers.models.presets import NO_DROPOUT
from keras_transformers.tasks import Classification, Detection
from tests.helpers import COLOURS, encode, noise, randomize, run_example, run_python, tiny_detector

SAMPLES = Path(__file__).parents[1] / "checkpoints" / "samples"
SIDES = {"short_side": 48, "long_side": 64}
ONE_STEP = {"training.steps": 1, "training.validations": 1, "training.precision": "float32"}
ONE_STEP |= {f"data.{name}": side for name, side in SIDES.items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory, detection_recipe, squares):
    keras.utils.set_random_seed(0)
    model = tiny_detector(DeformableDETR, refine_boxes=True, two_stage=True, dropout=0.0)
    folder = tmp_path_factory.mktemp("detector") / "run"
    kt.train(detection_recipe, squares, folder, task=Detection(model, COLOURS, **SIDES))
    return folder


@pytest.fixture(scope="module")
def detector(run):
    return kt.load(run)


@pytest.fixture(scope="module")
def served(detector, tmp_path_factory):
    return Path(
        detector.configured(min_score=0.2).export(tmp_path_factory.mktemp("served"))["path"]
    )


def test_training_finds_the_squares(detector, run, squares):
    scores = detector.evaluate(squares)
    assert scores["ap50"] > 0.8 and set(scores["ap_by_class"]) == set(COLOURS)
    assert scores["ap_large"] is None
    logged = json.loads((run / "history.jsonl").read_text())
    assert logged["val_ap"] == pytest.approx(scores["ap"], abs=1e-3)


def test_scores_equal_pycocotools_on_the_files_own_ids(detector, squares, tmp_path):
    """With a crowd and with masks' areas, on images that are larger than the network sees."""
    ids, images, annotations = dict(zip(COLOURS, (30, 4, 17), strict=True)), [], []
    for number, image in enumerate(detector.task.open(squares).read("val").images):
        size = np.array(image.size[::-1]) * 3
        Image.open(image.path).resize(tuple(size)).save(tmp_path / image.path.name)
        images.append({"id": number, "file_name": image.path.name})
        for *box, label in image.objects:
            centre, sides = np.reshape(box, (2, 2)) * size
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "iscrowd": int(number == 3)}
                | {"bbox": [*(centre - sides / 2), *sides], "area": sides.prod() / 3}
                | {"category_id": ids[[*COLOURS][int(label)]]}
            )
    categories = [{"id": id, "name": name} for name, id in ids.items()]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (tmp_path / "val.json").write_text(json.dumps(content))

    results = detector.predict([tmp_path / image["file_name"] for image in images], threshold=0)
    found = [
        [number, x0, y0, x1 - x0, y1 - y0, each["score"], ids[each["label"]]]
        for number, result in enumerate(results)
        for each in result["objects"]
        for x0, y0, x1, y1 in [each["box"]]
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        true = COCO(tmp_path / "val.json")
        expected = COCOeval(true, true.loadRes(np.array(found)), "bbox")
        expected.evaluate(), expected.accumulate(), expected.summarize()
    scores = detector.evaluate(tmp_path)
    names = ("ap", "ap50", "ap75", "ap_small", "ap_medium")
    assert [scores[name] for name in names] == pytest.approx(expected.stats[:5], abs=1e-6)
    assert scores["ap50"] > 0.7


def test_the_saved_model_pads_its_results_and_ignores_batch_mates(detector, served, squares):
    signature = tf.saved_model.load(str(served)).signatures["serving_default"]
    image = (squares / "images/val/1.png").read_bytes()
    alone = signature(image_bytes=tf.constant([image]))
    together = signature(image_bytes=tf.constant([encode(noise(300, 20)), image]))
    for name, values in alone.items():
        np.testing.assert_array_equal(together[name][1], values[0])
    count, expected = int(alone["count"][0]), detector.predict(image, 0.2)[0]["objects"]
    assert 0 < count == len(expected) < 6 and not np.any(alone["boxes"][0, count:])
    np.testing.assert_allclose(alone["boxes"][0, :count], [x["box"] for x in expected], atol=1e-3)
    assert [x.decode() for x in alone["labels"][0, :count].numpy()] == [
        x["label"] for x in expected
    ]


def test_the_command_draws_each_picture_and_goes_on_after_a_bad_file(served, squares, tmp_path):
    (tmp_path / "bad.png").write_text("no picture")
    inputs = [squares / "images/val/1.png", tmp_path / "bad.png", squares / "images/train/1.png"]
    out = tmp_path / "drawn"
    process = run_python(
        "-m", "keras_transformers", "predict", served, *inputs, "--json", "--out", out
    )
    assert process.returncode == 2 and "bad.png" in process.stderr
    results = [json.loads(line) for line in process.stdout.splitlines() if "objects" in line]
    assert [Path(result["picture"]).name for result in results] == ["1.boxes.jpg", "1-2.boxes.jpg"]
    assert set(results[0]["objects"][0]) == {"id", "label", "score", "box"}
    drawn, plain = (np.int32(Image.open(path)) for path in (results[0]["picture"], inputs[0]))
    assert np.abs(drawn - plain).max() > 80


def test_the_tflite_keeps_the_score_on_both_orientations(detector, squares, tmp_path):
    report = detector.export(tmp_path / "a.tflite", data=squares)
    assert report["ap"] == pytest.approx(report["source_ap"], abs=1e-3)
    upright = squares / "images/val/0.png"
    best = kt.load(tmp_path / "a.tflite").predict(upright)[0]["objects"][0]
    found = run_example(tmp_path / "a.tflite", upright)[0]
    assert found == {key: pytest.approx(best[key], abs=1e-3) for key in ("label", "score", "box")}
    with pytest.raises(kt.UserError, match="--batch must be 1"):
        detector.export(tmp_path / "b.tflite", batch_size=2)


@pytest.mark.slow
def test_an_export_is_exported_again_compiled_and_in_bfloat16(served, squares, tmp_path):
    resized = kt.load(kt.load(served).runtime.keras_task().at_size((48, 64)))
    options = {"precision": "bfloat16", "xla": True, "data": squares}
    assert resized.export(tmp_path / "served", max_drop=0.05, **options)["ap"] > 0.3


@pytest.mark.slow
def test_two_replicas_train_a_detector(squares, detection_recipe, two_replicas, tmp_path):
    """A batch of three leaves their shares unequal."""
    losses, start = [], tiny_detector(DeformableDETR).get_weights()
    for name, strategy in (("one", tf.distribute.get_strategy()), ("two", two_replicas)):
        with strategy.scope():
            task = Detection(tiny_detector(DeformableDETR, **NO_DROPOUT), COLOURS, **SIDES)
        task.model.set_weights(start)
        options = {"task": task, "strategy": strategy}
        overrides = {"training.steps": 1, "training.batch_size": 3}
        kt.train(detection_recipe, squares, tmp_path / name, overrides=overrides, **options)
        losses.append(json.loads((tmp_path / name / "history.jsonl").read_text())["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_detr_exports_at_one_size_and_reports_its_own_class_ids(tmp_path):
    task = Detection(randomize(tiny_detector(DETR), 0.05), COLOURS, class_ids=[9, 20, 5])
    kt.load(task).export(tmp_path / "a.tflite", size=(32, 48))
    (result,) = kt.load(tmp_path / "a.tflite").predict(noise(200, 90), threshold=0)
    ids = dict(zip(COLOURS, task.class_ids, strict=True))
    assert len(result["objects"]) == 6
    for each in result["objects"]:
        assert each["id"] == ids[each["label"]] and each["box"][2] <= 90 and each["box"][3] <= 200
    with pytest.raises(kt.UserError, match="--xla needs --size"):
        kt.load(task).export(tmp_path / "served", xla=True)


@pytest.mark.parametrize(
    ("recipe", "start"),
    [
        ("detr_finetune", "detr"),
        pytest.param("deformable_finetune", "deformable_two_stage", marks=pytest.mark.slow),
    ],
)
def test_fine_tuning_takes_the_datas_classes_and_holds_images_out(squares, tmp_path, recipe, start):
    data = shutil.copytree(squares, tmp_path / "data", ignore=shutil.ignore_patterns("train"))
    for part in ("images", "labels"):
        (data / part / "val").rename(data / part / "train")
    options = {"start_from": SAMPLES / start, "overrides": ONE_STEP}
    tuned = kt.train(f"detection/{recipe}", data, tmp_path / "run", **options)
    assert tuned.task.labels == [*COLOURS] and len(tuned.held_out) == 1


@pytest.mark.slow
def test_a_classifier_becomes_the_backbone_and_its_first_stage_stays(squares, tmp_path):
    resnet = randomize(ResNet((1, 1, 1), bottleneck=False, filters=4, num_classes=3), 0.05)
    kt.load(Classification(resnet, COLOURS, 16)).export(tmp_path / "resnet")
    small = {"model.options": {"depth": 1, "decoder_depth": 1, "width": 64, "num_queries": 5}}
    small |= {"data.augmentation.scales": [], "training.precision": "bfloat16"}
    options = {"start_from": tmp_path / "resnet", "overrides": ONE_STEP | small}
    backbone = kt.train(
        "detection/deformable_small", squares, tmp_path / "run", **options
    ).model.backbone
    changes = [
        np.abs(new.numpy() - old.numpy()).max()
        for new, old in zip(backbone.weights, resnet.weights, strict=False)
    ]
    assert changes[0] == 0 and 0 < max(changes) < 1e-3


def test_a_model_of_ones_own_fits_on_the_tasks_batches(squares):
    images, mask = keras.Input((None, None, 3)), keras.Input((None, None), dtype="bool")
    pooled = keras.layers.GlobalMaxPooling2D()(keras.layers.Conv2D(4, 3)(images))
    outputs = keras.layers.Reshape((2, 8))(keras.layers.Dense(16, "sigmoid")(pooled))
    model = keras.Model((images, mask), outputs)
    task = Detection(model, COLOURS, **SIDES)
    model.compile("adam", task.loss, jit_compile=False)
    losses = model.fit(task.dataset(squares, batch_size=8, training=True), epochs=2, verbose=0)
    assert losses.history["loss"][1] < losses.history["loss"][0]
    assert len(kt.load(task).predict(noise(30, 40), threshold=0)[0]["objects"]) == 2
    with pytest.raises(kt.UserError, match="With 1 labels the model must give"):
        Detection(model, ["one"])
