"""Runs any exported `.tflite` as an app would: with LiteRT, and without TensorFlow.

    pip install ai-edge-litert pillow sentencepiece
    python run_tflite.py photos.tflite photo.jpg
    python run_tflite.py en-de.tflite "Two dogs play."

It expects a batch size of 1. It translates greedily, and segments at one scale.
"""

import json
import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps


def resized(image, height, width, steps):
    return image.resize((width, height), Image.Resampling[steps["resample"].upper()])


def as_input(image, steps):
    return np.float32([(np.asarray(image) / 255 - steps["mean"]) / steps["std"]])


def padded(array, height, width):
    """(1, rows, columns, ...) with zeros below and beside it, to at least this size."""
    margins = [
        (0, max(to - at, 0)) for to, at in zip((height, width), array.shape[1:], strict=False)
    ]
    return np.pad(array, [(0, 0), *margins] + [(0, 0)] * (array.ndim - 3))


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def classify(model, task, image):
    steps = task["preprocessing"]
    (height, width), sides = steps["size"], steps["resize_to"] or steps["size"]
    if isinstance(sides, int):
        sides = [side * sides // min(image.size) for side in (image.height, image.width)]
    top, left = (sides[0] - height) // 2, (sides[1] - width) // 2
    image = resized(image, *sides, steps).crop((left, top, left + width, top + height))
    scores = softmax(model.get_signature_runner()(images=as_input(image, steps))["logits"][0])
    return {"label": task["labels"][scores.argmax()], "score": float(scores.max())}


def detect(model, task, image, threshold=0.35):
    steps, sides = task["preprocessing"], np.array([image.height, image.width])
    limits = steps["within"] or (steps["short_side"], steps["long_side"])
    scale = min(np.divide(limits, sides if steps["within"] else np.sort(sides)))
    height, width = np.maximum(sides * scale + 1e-6, 1).astype(int)
    canvases = [[*map(int, name[7:].split("x"))] for name in model.get_signature_list()]
    canvas = min((h * w, h, w) for h, w in canvases if h >= height and w >= width)[1:]
    outputs = model.get_signature_runner("detect_{}x{}".format(*canvas))(
        images=padded(as_input(resized(image, height, width, steps), steps), *canvas),
        mask=padded(np.ones((1, height, width), "float32"), *canvas),
    )
    logits, centres, extents = outputs["logits"][0], *np.split(outputs["boxes"][0], 2, axis=1)
    is_softmax = task["class_loss"] == "softmax"
    scores = softmax(logits)[:, :-1] if is_softmax else 1 / (1 + np.exp(-logits))
    corners = np.c_[centres - extents / 2, centres + extents / 2].clip(0, 1) * (image.size * 2)
    found = [
        {"label": task["labels"][row.argmax()], "score": float(row.max()), "box": box.tolist()}
        for row, box in zip(scores, corners, strict=True)
        if row.max() >= threshold
    ]
    return sorted(found, key=lambda each: -each["score"])


def segment(model, task, image, path="mask.png"):
    steps, (short, long) = task["preprocessing"], sorted(image.size)
    (rows, columns), (down, across) = steps["size"], steps["stride"]
    scale = min(steps["short_side"] / short, steps["long_side"] / long)
    scale = max(scale, min(min(rows, columns) / short, 4 * max(rows, columns) / long))
    height, width = (max(int(side * scale + 0.5), 1) for side in (image.height, image.width))
    pixels = padded(as_input(resized(image, height, width, steps), steps), rows, columns)
    last_top, last_left = pixels.shape[1] - rows, pixels.shape[2] - columns
    total = np.zeros((*pixels.shape[1:3], len(task["labels"])), "float32")
    coverage, run = np.zeros_like(total[..., :1]), model.get_signature_runner()
    for top in (*range(0, last_top, down), last_top):
        for left in (*range(0, last_left, across), last_left):
            window = np.s_[top : top + rows, left : left + columns]
            total[window] += run(images=pixels[0][window][None].copy())["logits"][0]
            coverage[window] += 1
    ids = np.uint8(task["class_ids"])[(total / coverage)[:height, :width].argmax(axis=-1)]
    # Resizing the logits instead, as `predict` does, gives smoother edges.
    Image.fromarray(ids).resize(image.size, Image.Resampling.NEAREST).save(path)
    return {"mask": path}


def translate(model, task, attached, text):
    import sentencepiece

    spelling = sentencepiece.SentencePieceProcessor(model_proto=attached.read("source.spm"))
    special, ids, pieces = task["special_ids"], spelling.encode(text), None
    if "pieces.json" in task["files"]:
        # Marian numbers the pieces in its own way.
        pieces = json.loads(attached.read("pieces.json"))
        numbers = {piece: id for id, piece in enumerate(pieces)}
        ids = [numbers.get(x, special["unknown"]) for x in spelling.encode(text, out_type=str)]
    ids = [*task["directions"][0]["prefix"], *ids, special["end"]]

    encode, step = map(model.get_signature_runner, ("encode", "logits_step"))
    state = {name: np.zeros(x["shape"], x["dtype"]) for name, x in step.get_input_details().items()}
    state["source_ids"][:] = special["pad"]
    state["source_ids"][0, : len(ids)] = ids
    state |= encode(source_ids=state["source_ids"])
    # With `ancestors` all zero, beam 0 follows itself; the other beams are not read.
    found = [special["start"]]
    while found[1:][-1:] != [special["end"]] and len(found) <= task["decoding"]["max_length"]:
        state["step"][:], state["last_ids"][:] = len(found) - 1, found[-1]
        state |= step(**state)
        logits = state.pop("logits")[0, 0]
        logits[special["pad"]] = -np.inf
        found.append(int(logits.argmax()))
    found = [id for id in found[1:] if id != special["end"]]
    if pieces is None:
        return {"text": spelling.decode(found)}
    return {"text": "".join(pieces[id] for id in found).replace("\u2581", " ").strip()}


def run(path, given):
    model, attached = Interpreter(path), zipfile.ZipFile(path)
    task = json.loads(attached.read("keras_transformers.json"))["task"]
    if task["kind"] == "translation":
        return translate(model, task, attached, given)
    steps = {"classification": classify, "detection": detect, "segmentation": segment}
    return steps[task["kind"]](
        model, task, ImageOps.exif_transpose(Image.open(given)).convert("RGB")
    )


if __name__ == "__main__":
    print(json.dumps(run(*sys.argv[1:]), ensure_ascii=False))
