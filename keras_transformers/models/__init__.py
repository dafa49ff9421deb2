"""The models. Importing this registers every class that `keras.saving.load_model` may meet."""

import keras_transformers.losses  # noqa: F401  (a compiled model is saved with its loss)
from keras_transformers.models.presets import PRESETS
from keras_transformers.models.vit import ViT

__all__ = ["PRESETS", "ViT"]
