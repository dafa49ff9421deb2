"""Our contestants in translation."""

from translation_worker import HUB_ID, arguments, serve_sentences

import keras_transformers as kt

EXPORTS = {"SavedModel float32": ("served", "float32"), ".tflite int8": ("int8.tflite", "int8")}

if __name__ == "__main__":
    contestant, folder = arguments()
    model = folder / EXPORTS[contestant][0] if contestant in EXPORTS else HUB_ID
    translator = kt.load(model, source="en", target="de")
    if contestant == "prepare":
        for name, precision in EXPORTS.values():
            translator.export(
                folder / name, precision=precision, device="cpu" if "." in name else None
            )
    else:
        serve_sentences(lambda texts: [r["text"] for r in translator.predict(texts)], folder)
