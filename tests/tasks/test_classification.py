import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import top_k_accuracy_score

import keras_transformers as kt
from keras_transformers.layers import Encoder, EncoderBlock, PatchEmbedding, PositionalEncoding
from keras_transformers.tasks import Augmentation, Classification
from tests.helpers import COLOURS, assert_close, encode, noise, normal, tiny_vit, write_colours


def colour_task(labels=tuple(COLOURS)):
    return Classification(tiny_vit(), labels, image_size=(16, 16))


def one_pass(dataset):
    return [np.concatenate(parts) for parts in zip(*dataset.as_numpy_iterator(), strict=True)]


@pytest.mark.parametrize("last_activation", [pytest.param(None, marks=pytest.mark.slow), "softmax"])
def test_a_users_classifier_trains_with_fit_and_exports_both_ways(
    colours, tmp_path, last_activation
):
    model = keras.Sequential(
        [
            keras.Input((16, 24, 3)),
            PatchEmbedding(patch_size=4, width=16),
            PositionalEncoding("learned", max_length=24),
            Encoder(EncoderBlock(num_heads=2, hidden_dim=32, dropout=0.1), depth=2),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(3, last_activation),
        ]
    )
    # Not in the folders' order: classes are matched by name.
    task = kt.tasks.Classification(model, labels=["red", "blue", "green"], image_size=(16, 24))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=last_activation is None)
    model.compile(keras.optimizers.Adam(1e-2), loss, metrics=["accuracy"])
    model.fit(
        task.dataset(colours, split="train", batch_size=6, training=True), epochs=5, verbose=0
    )
    validation = task.dataset(colours, split="validation")
    assert model.evaluate(validation, verbose=0)[1] == 1

    outputs = model(one_pass(validation)[0])
    expected = np.max(outputs if last_activation else tf.nn.softmax(outputs), axis=1)
    for out in (tmp_path / "served", tmp_path / "mine.tflite"):
        kt.load(task).export(out)
        best = [result["classes"][0] for result in kt.load(out).predict(colours / "validation")]
        assert [entry["label"] for entry in best] == [name for name in COLOURS for _ in range(5)]
        assert_close(np.array([entry["score"] for entry in best]), expected)
    assert_close(kt.load(tmp_path / "served").model(one_pass(validation)[0]), outputs)


def test_training_and_serving_see_the_same_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode(noise(30, 50), "JPEG", exif=exif)
    (tmp_path / "red").mkdir()
    (tmp_path / "red" / "turned.png").write_bytes(content)
    task = colour_task()
    served = task.preprocess(tf.constant([content]))["images"]
    assert_close(one_pass(task.dataset(tmp_path))[0], served, atol=0)
    unchanged = Augmentation(crop_area=None, flip=False)
    assert_close(
        one_pass(task.dataset(tmp_path, training=True, augmentation=unchanged))[0], served, atol=0
    )


def test_each_training_pass_is_whole_new_and_repeatable(colours):
    first, second = (colour_task().dataset(colours, batch_size=5, training=True) for _ in range(2))
    assert len(first) == 8
    (images, labels), (next_images, next_labels) = one_pass(first), one_pass(first)
    assert np.bincount(labels).tolist() == np.bincount(next_labels).tolist() == [12, 12, 12]
    assert (labels != next_labels).any()
    assert len({image.tobytes() for image in (*images, *next_images)}) > 66
    assert (images.mean(axis=(1, 2)).argmax(axis=1) == 2 - labels).all()
    assert_close(one_pass(second)[0], images, atol=0)


def test_mixup_gives_shares_that_describe_the_pixels(colours):
    dataset = colour_task().dataset(
        colours, batch_size=4, training=True, augmentation=Augmentation(mixup=1)
    )
    images, shares = one_pass(dataset)
    assert ((shares > 0.05) & (shares < 0.95)).any()
    assert_close(
        images.mean(axis=(1, 2)), shares @ (np.array([*COLOURS.values()]) / 127.5 - 1), 0.05
    )


def test_a_corrupt_image_is_named_in_a_dataset(tmp_path):
    write_colours(tmp_path, 2)
    (tmp_path / "red" / "1.jpg").write_bytes(b"<html>")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"red/1\.jpg is damaged"):
        one_pass(colour_task().dataset(tmp_path))


def test_accuracy_is_scikit_learns():
    names = [f"class {index}" for index in range(9)]
    task = Classification(None, names, 16, class_ids=range(20, 11, -1), from_logits=True)
    logits, targets = normal(200, 9), np.random.default_rng(1).integers(0, 9, 200)
    metric = task.metric()
    for rows in np.array_split(np.arange(200), 7):
        served = task.postprocess({"logits": logits[rows]})
        metric.update(targets[rows], {key: value.numpy() for key, value in served.items()})
    assert metric.result() == {
        f"top{k}": top_k_accuracy_score(targets, logits, k=k) for k in (1, 5)
    }


def test_a_model_that_does_not_fit_is_refused():
    with pytest.raises(kt.UserError, match=r"With 2 labels.*\(1, 3\)"):
        colour_task(["a", "b"])
    fixed = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    with pytest.raises(kt.UserError, match="does not take 16x16"):
        Classification(fixed, ["a", "b"], 16)


def test_a_sigmoid_head_is_refused():
    layers = [keras.layers.Flatten(), keras.layers.Dense(3, "sigmoid")]
    with pytest.raises(kt.UserError, match="ends in a sigmoid"):
        Classification(keras.Sequential(layers), COLOURS, 4)


def test_no_seed_still_shuffles(colours):
    labels = one_pass(colour_task().dataset(colours, training=True, seed=None))[1]
    assert (np.diff(labels) < 0).any()
