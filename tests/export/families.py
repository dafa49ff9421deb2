"""A small model of each family, wide enough that its kernels are quantised."""

import keras

import keras_transformers as kt
from tests.helpers import COLOURS, TINY, randomize, tiny_detector

WIDE = {**TINY, "width": 64, "hidden_dim": 128, "image_size": 16}


def vit(**options):
    return randomize(kt.models.ViT(**{**WIDE, "num_classes": 3, **options}), scale=0.05)


def detection(family, **options):
    model = randomize(tiny_detector(family, **options), 0.05)
    return kt.tasks.Detection(model, COLOURS, short_side=48, long_side=64)


def segmentation(head):
    model = kt.models.SETR(3, vit(patch_size=7), head, channels=32, stages=3, auxiliary=False)
    return kt.tasks.Segmentation(randomize(model, 0.05), COLOURS, (28, 30))


def translation(vocabulary, **options):
    model = kt.models.Transformer(len(vocabulary), 1, 64, 2, 64, max_length=12, **options)
    return kt.tasks.Translation(randomize(model, 0.05), vocabulary)


FAMILIES = {
    "vit": lambda _: kt.tasks.Classification(vit(), COLOURS, 16),
    "detr": lambda _: detection(kt.models.DETR),
    "deformable": lambda _: detection(kt.models.DeformableDETR),
    "two stages": lambda _: detection(kt.models.DeformableDETR, refine_boxes=True, two_stage=True),
    "setr pup": lambda _: segmentation("pup"),
    "setr mla": lambda _: segmentation("mla"),
    "transformer": translation,
    "t5": lambda words: translation(words, positions="relative", norm_first=True, norm_type="rms"),
}


def small(name, vocabulary):
    keras.utils.set_random_seed(0)
    return kt.load(FAMILIES[name](vocabulary))
