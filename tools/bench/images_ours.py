"""Our contestants for images."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from contest import DETR, SCENE_CLASSES, VIT, Work, entry, made_up_masks, made_up_objects, serve

import keras_transformers as kt

ENTRY = entry()
PATHS = ENTRY.inputs["scored"]
RECIPES = {
    "classification": "classification/vit_finetune",
    "detection": "detection/detr_finetune",
    "segmentation": "segmentation/setr_pup_cityscapes",
}


def source(side: int = 512) -> kt.Predictor:
    if ENTRY.family != "setr":
        return kt.load({"vit": VIT, "detr": DETR}.get(ENTRY.family, ENTRY.folder / "checkpoint"))
    model = kt.models.SETR.from_preset("setr_pup_b16", num_classes=SCENE_CLASSES, image_size=side)
    return kt.load(kt.tasks.Segmentation(model, range(SCENE_CLASSES), side, from_logits=True))


def preprocessed(task: kt.tasks.Task, batch: int) -> dict:
    import tensorflow as tf

    return task.preprocess(tf.constant([Path(path).read_bytes() for path in PATHS[:batch]]))


def exported() -> Path:
    """The contestant's name says how."""
    is_litert, words = ENTRY.name.startswith(".tflite"), ENTRY.name.replace(",", "").split()
    path = ENTRY.export.with_suffix(".tflite" if is_litert else "")
    if ENTRY.prepares:
        if not ENTRY.inputs["is trained"]:
            # These are only timed, and each further input of the check would take many seconds.
            importlib.import_module("keras_transformers.export.check").SAMPLES = 1
        options = {"device": "cpu"} if is_litert else {"xla": "XLA" in words}
        if is_litert or options["xla"]:
            options["size"] = tuple(ENTRY.inputs["size"])
        if "calibrated" in words:
            # So few images cannot tell a point of the score; the scored ones will.
            options |= {"data": ENTRY.folder / "calibration", "max_drop": 0.1}
        model = (
            kt.load(source().task.at_size(options.pop("size"))) if "size" in options else source()
        )
        model.export(
            path, None, words[1], merge_tokens=0.5 if "merged" in words else None, **options
        )
    return path


def answer(result: dict) -> object:
    if "classes" in result:
        return result["classes"][0]["id"]
    return [[*each["box"], each["score"], each["id"]] for each in result["objects"]]


def inference() -> dict[str, Work]:
    is_keras = ENTRY.name.startswith("Keras")
    predictor = source() if is_keras else kt.load(exported())
    if ENTRY.prepares:
        results = predictor.predict(PATHS, 0) if ENTRY.inputs["is trained"] else []
        ENTRY.write("answers", [*map(answer, results)])

    def network(model: kt.Predictor, batch: int) -> Callable[[], object]:
        return functools.partial(model.runtime.network, preprocessed(model.task, batch))

    resized = functools.cache(lambda: kt.load(predictor.task.at_size(ENTRY.inputs["other size"])))
    return {
        "files": lambda batch: lambda: predictor.predict(PATHS[:batch]),
        "network": lambda batch: network(predictor, batch),
    } | ({"other size": lambda batch: network(resized(), batch)} if is_keras else {})


@functools.cache
def training_step(batch: int) -> Callable[[], object]:
    task = source(256).task
    from our_step import fit_step, train_step

    task = task.at_size((480, 640)) if task.kind == "detection" else task
    inputs = preprocessed(task, batch)
    examples = {
        "classification": (inputs["images"], np.arange(batch, dtype="int32")),
        "detection": ((inputs["images"], inputs.get("mask")), made_up_objects(batch)),
        "segmentation": (inputs["images"], made_up_masks(batch)),
    }[task.kind]
    if ENTRY.name.startswith("fit"):
        return fit_step(task, examples)
    return train_step(task, RECIPES[task.kind], examples)


if __name__ == "__main__":
    serve({"train": training_step} if ENTRY.name.startswith(("fit", "train")) else inference())
