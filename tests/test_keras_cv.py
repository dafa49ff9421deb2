"""The `keras-cv` extra. `make test-oldest` has the environment that it needs."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformers as kt
from tests.helpers import noise, tiny_detector

keras_cv = pytest.importorskip("keras_cv", exc_type=ImportError)

IMAGES = np.stack([noise(32, 64, seed) for seed in range(4)])
BOXES = {
    "boxes": tf.ragged.constant(
        [[[16, 8, 32, 8], [48, 0, 32, 16]], [], *[[[0, 0, 8, 8]]] * 2], "float32", 1
    ),
    "classes": tf.ragged.constant([[2, 0], [], [1], [1]], "float32"),
}
EXAMPLES = tf.data.Dataset.from_tensor_slices({"images": IMAGES, "bounding_boxes": BOXES})


def detection(model):
    return kt.tasks.Detection(model, "abc", short_side=48, long_side=96, mean=0, std=1 / 255)


def densely_as_corners(batch):
    boxes = keras_cv.bounding_box.to_dense(batch["bounding_boxes"])
    return batch["images"], keras_cv.bounding_box.convert_format(boxes, "xywh", "yxyx")


@pytest.mark.parametrize(
    ("examples", "box_format"),
    [
        (EXAMPLES, "xywh"),
        (EXAMPLES.ragged_batch(3), "xywh"),
        (EXAMPLES.ragged_batch(3).map(densely_as_corners), "yxyx"),
    ],
    ids=["one by one", "ragged batches", "padded pairs"],
)
def test_box_dictionaries_become_objects(examples, box_format):
    task = detection(tiny_detector(kt.models.DETR))
    (images, mask), objects = next(task.from_keras_cv(examples, box_format).as_numpy_iterator())
    assert images.shape == (2, 48, 96, 3) and mask.all() and images.max() > 200
    expected = [[0.5, 0.375, 0.5, 0.25, 2], [0.875, 0.25, 0.25, 0.5, 0]]
    np.testing.assert_allclose(objects[objects[..., 4] >= 0], expected)
    with pytest.raises(kt.UserError, match="Each element must be"):
        task.from_keras_cv(tf.data.Dataset.range(2), box_format)


@pytest.mark.parametrize("family", [kt.models.DETR, kt.models.DeformableDETR])
def test_a_backbone_drives_a_detector_from_training_to_export(family, detection_recipe, tmp_path):
    stacks = {
        "stackwise_filters": [8] * 3,
        "stackwise_blocks": [1] * 3,
        "stackwise_strides": [1, 2, 2],
    }
    backbone = keras_cv.models.ResNetBackbone(**stacks, include_rescaling=True)
    if family is kt.models.DeformableDETR:
        levels = [
            backbone.get_layer(name).output for name in backbone.pyramid_level_inputs.values()
        ]
        backbone = keras.Model(backbone.input, levels)
    task, before = detection(tiny_detector(family, backbone=backbone)), backbone.get_weights()[0]
    batches = task.from_keras_cv(EXAMPLES, "xywh")
    options = {"task": task, "validation_data": batches, "overrides": {"training.steps": 3}}
    trained = kt.train(detection_recipe, batches, tmp_path / "run", **options)
    assert not np.array_equal(backbone.get_weights()[0], before)

    loaded = kt.load(tmp_path / "run")
    assert loaded.predict(IMAGES[0], 0) == trained.predict(IMAGES[0], 0)
    assert loaded.export(tmp_path / "served/detector")["difference"] < 1e-4
    assert len(loaded.explain(IMAGES[0], 0).result["objects"]) == 6
