"""Our contestants in translation."""

import functools
from collections.abc import Callable

from contest import T5, entry, made_up_ids, serve
from sentences import Translate, works

import keras_transformers as kt

ENTRY = entry()


def translator() -> Translate:
    model, is_litert = T5, ENTRY.name.startswith(".tflite")
    if not ENTRY.name.startswith("Keras"):
        model = ENTRY.export.with_suffix(".tflite" if is_litert else "")
    if model != T5 and ENTRY.prepares:
        options = {"precision": ENTRY.name.split()[1], "device": "cpu" if is_litert else None}
        kt.load(T5, source="en", target="de").export(model, **options)
    predictor = kt.load(model, source="en", target="de")
    return lambda texts: [result["text"] for result in predictor.predict(texts)]


@functools.cache
def training_step(batch: int) -> Callable[[], object]:
    model, ids = kt.models.Transformer.from_preset("transformer_base"), made_up_ids(batch)
    from our_step import train_step

    task = kt.tasks.Translation(model, kt.tasks.Vocabulary.learn(ENTRY.inputs["file"], 1000))
    return train_step(task, "translation/transformer_base_wmt14_en_de", ((ids, ids), ids))


if __name__ == "__main__":
    serve({"train": training_step} if "train" in ENTRY.name else works(translator(), ENTRY))
