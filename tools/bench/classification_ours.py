"""Our contestants in classification."""

from pathlib import Path

import numpy as np
from image_worker import VIT, Work, arguments, serve

import keras_transformers as kt

INT8 = {"precision": "int8", "device": "cpu"}
EXPORTS = {
    "SavedModel float32": ("float32", {}),
    "SavedModel bfloat16": ("bfloat16", {"precision": "bfloat16"}),
    ".tflite float32": ("float32.tflite", {"device": "cpu"}),
    ".tflite int8": ("int8.tflite", INT8),
    ".tflite int8, half the tokens merged": ("merged.tflite", INT8 | {"merge_tokens": 0.5}),
}


def inference(contestant: str, folder: Path) -> dict[str, Work]:
    predictor = kt.load(folder / EXPORTS[contestant][0] if contestant in EXPORTS else VIT)

    def network(paths):
        inputs = predictor.task.preprocess(np.array([path.read_bytes() for path in paths], object))
        return lambda: predictor.runtime.network(inputs)

    def files(paths):
        return lambda: [result["classes"][0]["id"] for result in predictor.predict(paths)]

    return {"network": network, "files": files}


def training(contestant: str) -> dict[str, Work]:
    task = kt.load(VIT).task
    import keras
    import tensorflow as tf

    from keras_transformers.training.recipe import load_recipe
    from keras_transformers.training.steps import Steps
    from keras_transformers.training.workers import Workers

    if contestant == "fit bfloat16":
        model = task.model.adapted(dtype="mixed_bfloat16")
        model.compile(
            keras.optimizers.AdamW(1e-5), kt.losses.SmoothedCrossEntropy(), jit_compile=False
        )

        def step(batch):
            return model.train_on_batch(*batch)
    else:
        recipe = load_recipe("classification/vit_finetune", {"training.precision": "bfloat16"})
        spec = tf.TensorSpec((None, 224, 224, 3)), tf.TensorSpec((None,), tf.int32)
        steps = Steps(task, recipe, Workers(tf.distribute.get_strategy()), spec)

        def step(batch):
            return steps.train(batch, rate_factor=0.01)

    def train(paths):
        images = task.preprocess(tf.constant([path.read_bytes() for path in paths]))["images"]
        return lambda: step((images, tf.range(len(paths))))

    return {"train": train}


if __name__ == "__main__":
    contestant, folder, images = arguments()
    if contestant == "prepare":
        source = kt.load(VIT)
        for name, options in EXPORTS.values():
            source.export(folder / name, **options)
    elif contestant.startswith(("fit", "train")):
        serve(training(contestant), images)
    else:
        serve(inference(contestant, folder), images)
