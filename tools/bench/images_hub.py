"""keras-hub's ViT-B/16, with random weights. It runs in the environment of the oldest Keras."""

import keras_hub
import numpy as np
from contest import entry, serve

if __name__ == "__main__":
    backbone = keras_hub.models.ViTBackbone((224, 224, 3), (16, 16), 12, 12, 768, 3072)
    model = keras_hub.models.ViTImageClassifier(backbone, 1000, preprocessor=None)
    model.compile(jit_compile=False)
    if entry().prepares:
        entry().write("answers", [])

    def network(batch: int):
        pixels = np.random.default_rng(0).normal(size=(batch, 224, 224, 3)).astype("float32")
        return lambda: model.predict_on_batch(pixels)

    serve({"network": network})
