"""The models. Importing this registers every class that `keras.saving.load_model` may meet."""

import keras_transformers.losses  # noqa: F401  (a compiled model is saved with its loss)
from keras_transformers.models.beam_search import BeamSearch
from keras_transformers.models.deformable_detr import DeformableDETR
from keras_transformers.models.detr import DETR
from keras_transformers.models.ensemble import Ensemble
from keras_transformers.models.presets import PRESETS
from keras_transformers.models.resnet import ResNet
from keras_transformers.models.setr import SETR
from keras_transformers.models.transformer import Transformer
from keras_transformers.models.vit import ViT

__all__ = [
    "DETR",
    "PRESETS",
    "SETR",
    "BeamSearch",
    "DeformableDETR",
    "Ensemble",
    "ResNet",
    "Transformer",
    "ViT",
]
