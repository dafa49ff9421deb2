import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from keras_transformers.data import rand_augment as operations
from keras_transformers.data.augmentation import Augmentation, mixup, random_crop
from keras_transformers.data.preprocessing import ImagePreprocessing, to_uint8
from tests.helpers import noise

PIXELS = noise(41, 41) // 2 + 30
REFERENCES = {
    "autocontrast": ((), ImageOps.autocontrast),
    "equalize": ((), ImageOps.equalize),
    "posterize": ((5.0,), lambda image: ImageOps.posterize(image, 5)),
    "solarize": ((100.0,), lambda image: ImageOps.solarize(image, 100)),
    "brightness": ((1.4,), lambda image: ImageEnhance.Brightness(image).enhance(1.4)),
    "color": ((0.4,), lambda image: ImageEnhance.Color(image).enhance(0.4)),
    "contrast": ((1.4,), lambda image: ImageEnhance.Contrast(image).enhance(1.4)),
    "sharpness": ((1.6,), lambda image: ImageEnhance.Sharpness(image).enhance(1.6)),
    "rotate": ((90.0,), lambda image: image.rotate(90)),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_operations_match_pillow(name):
    arguments, reference = REFERENCES[name]
    found = to_uint8(getattr(operations, name)(tf.constant(PIXELS, tf.float32), *arguments))
    difference = found.numpy().astype(int) - np.asarray(reference(Image.fromarray(PIXELS)))
    # Pillow truncates where we round, and does not sharpen the border.
    assert np.abs(difference[1:-1, 1:-1]).max() <= 1


def test_augmentation_depends_on_the_seed_alone():
    augmentation = Augmentation(rand_augment_ops=2, rand_augment_magnitude=30)
    steps = ImagePreprocessing(size=(16, 24))
    apply = tf.function(lambda seed: augmentation.apply(tf.constant(PIXELS), steps, seed))
    results = [apply(tf.constant([seed % 60, 1])).numpy() for seed in range(120)]
    assert {result.shape for result in results} == {(16, 24, 3)}
    assert len({result.tobytes() for result in results[:60]}) == 60
    np.testing.assert_array_equal(results[:60], results[60:])


def test_about_half_are_flipped():
    steps, only_flip = ImagePreprocessing(size=(41, 41)), Augmentation(crop_area=None)
    results = [only_flip.apply(tf.constant(PIXELS), steps, (seed, 1)).numpy() for seed in range(60)]
    flipped = sum((result == PIXELS[:, ::-1]).all() for result in results)
    assert 20 <= flipped <= 40
    assert flipped + sum((result == PIXELS).all() for result in results) == 60


def test_crops_keep_to_their_area_and_aspect():
    shapes = np.array(
        [random_crop(noise(100, 120), (0.2, 0.5), 1, (s, 1)).shape for s in range(60)]
    )
    areas, aspects = shapes[:, 0] * shapes[:, 1] / 12000, shapes[:, 1] / shapes[:, 0]
    assert 0.2 <= areas.min() < 0.25 and 0.45 < areas.max() <= 0.5
    assert aspects.min() > 0.73 and aspects.max() < 1.36


def test_mixup_blends_images_and_labels_alike_by_a_beta_draw():
    eye, parts = tf.eye(3), []
    for seed in range(300):
        images, shares = mixup(eye[:, None, None, :], eye, 0.4, (seed, 1))
        np.testing.assert_array_equal(images[:, 0, 0], shares)
        parts.append(1 - float(shares[0, 0]))
    np.testing.assert_allclose(np.sum(shares, axis=1), 1, atol=1e-6)
    assert scipy.stats.kstest(parts, lambda x: 2 * scipy.stats.beta.cdf(x, 0.4, 0.4)).pvalue > 0.01
