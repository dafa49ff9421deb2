"""Our contestants in segmentation."""

from image_worker import SCENE_CLASSES, Work, arguments, made_up_masks, serve

import keras_transformers as kt

EXPORTS = {
    "SavedModel float32": ("served", "float32"),
    "SavedModel bfloat16": ("served_bfloat16", "bfloat16"),
    ".tflite int8": ("setr.tflite", "int8"),
}


def new_task(side: int) -> "kt.tasks.Segmentation":
    model = kt.models.SETR.from_preset("setr_pup_b16", num_classes=SCENE_CLASSES, image_size=side)
    return kt.tasks.Segmentation(model, range(SCENE_CLASSES), side)


def windows_of(task, paths):
    import tensorflow as tf

    return task.preprocess(tf.constant([path.read_bytes() for path in paths]))


def inference(predictor: "kt.Predictor") -> dict[str, Work]:
    def network(paths):
        inputs = windows_of(predictor.task, paths)
        return lambda: predictor.runtime.network(inputs)

    return {"network": network, "files": lambda paths: lambda: predictor.predict(paths)}


def training() -> dict[str, Work]:
    task = new_task(256)
    import tensorflow as tf

    from keras_transformers.training.recipe import load_recipe
    from keras_transformers.training.steps import Steps
    from keras_transformers.training.workers import Workers

    recipe = load_recipe("segmentation/setr_pup_cityscapes", {"training.precision": "bfloat16"})
    spec = tf.TensorSpec((2, 256, 256, 3)), tf.TensorSpec((2, 256, 256), tf.uint8)
    steps = Steps(task, recipe, Workers(tf.distribute.get_strategy()), spec)

    def train(paths):
        batch = windows_of(task, paths)["images"], tf.constant(made_up_masks(len(paths)))
        return lambda: steps.train(batch, rate_factor=0.01)

    return {"train": train}


if __name__ == "__main__":
    contestant, folder, images = arguments()
    if contestant == "prepare":
        predictor = kt.load(new_task(512))
        for out, precision in EXPORTS.values():
            predictor.export(
                folder / out, precision=precision, device="cpu" if "." in out else None
            )
    elif "train" in contestant:
        serve(training(), images, calls_a_turn=2)
    else:
        model = folder / EXPORTS[contestant][0] if contestant in EXPORTS else new_task(512)
        serve(inference(kt.load(model)), images, calls_a_turn=2)
