"""Our contestants in detection."""

from pathlib import Path

from image_worker import Work, arguments, detector_name, made_up_objects, serve

import keras_transformers as kt

FOR_LITERT = {"precision": "int8", "device": "cpu", "size": (800, 1066)}
EXPORTS = {
    "DETR, SavedModel float32": ("detr_served", {}),
    "DETR, .tflite int8": ("detr.tflite", FOR_LITERT),
    "Deformable DETR, SavedModel float32": ("deformable_served", {}),
    "Deformable DETR, .tflite int8": ("deformable.tflite", FOR_LITERT),
}


def inference(name: str | Path) -> dict[str, Work]:
    predictor = kt.load(name)
    return {"files": lambda paths: lambda: predictor.predict(paths)}


def training(name: str) -> dict[str, Work]:
    task = kt.load(name).task.at_size((480, 640))
    import tensorflow as tf

    from keras_transformers.training.recipe import load_recipe
    from keras_transformers.training.steps import Steps
    from keras_transformers.training.workers import Workers

    recipe = load_recipe("detection/detr_finetune", {"training.precision": "bfloat16"})
    shape = (None, None, None)
    spec = (tf.TensorSpec((*shape, 3)), tf.TensorSpec(shape, tf.bool)), tf.TensorSpec((None, 15, 5))
    steps = Steps(task, recipe, Workers(tf.distribute.get_strategy()), spec)

    def batch_of(paths):
        inputs = task.preprocess(tf.constant([path.read_bytes() for path in paths]))
        return (inputs["images"], inputs["mask"]), tf.constant(made_up_objects(len(paths)))

    def train(paths):
        batch = batch_of(paths)
        return lambda: steps.train(batch, rate_factor=0.01)

    def matcher(paths):
        inputs, objects = batch_of(paths)
        layers = task.forward(task.as_inputs(inputs))["predictions"]
        problems = tf.repeat(objects, layers.shape[1], 0), tf.concat(tf.unstack(layers), 0)
        match = tf.function(lambda *problems: task.loss.matcher(*problems))
        return lambda: match(*problems)

    return {"train": train, "matcher": matcher}


if __name__ == "__main__":
    contestant, folder, images = arguments()
    name = detector_name(contestant, folder)
    if contestant == "prepare":
        for each, (out, options) in EXPORTS.items():
            kt.load(detector_name(each, folder)).export(folder / out, **options)
    elif "train" in contestant:
        serve(training(name), images, calls_a_turn=2)
    else:
        model = folder / EXPORTS[contestant][0] if contestant in EXPORTS else name
        serve(inference(model), images, calls_a_turn=2)
