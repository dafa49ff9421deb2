"""Prints docs/benchmarks.md's table of exports: one model in every format and precision.

    python tools/export_table.py MODEL --data PATH --out FOLDER [--size H W] [--set source=en]

The GPU columns need a Vulkan driver, such as the one that `make test-gpu` installs.
"""

import argparse
import os
from pathlib import Path

import keras_transformers as kt
from keras_transformers.strict_yaml import parse_yaml

EXPORTS = {
    "SavedModel float32": ("float32", {}),
    "SavedModel bfloat16": ("bfloat16", {"precision": "bfloat16"}),
    "`.tflite` float32": ("float32.tflite", {}),
    "`.tflite` float16": ("float16.tflite", {"precision": "float16"}),
    "`.tflite` int8": ("int8.tflite", {"precision": "int8"}),
    "`.tflite` for an NPU": ("npu.tflite", {"device": "npu"}),
}


def on_the_gpu(task: kt.tasks.Task, path: Path, raw: list[bytes], modes: list[bool]) -> str:
    """The difference from TensorFlow with and without `enforce_f32`, if the GPU takes every op."""
    import tensorflow as tf
    from litert_gpu import on_gpu

    if "VK_ICD_FILENAMES" not in os.environ:
        return "no driver"
    inputs = task.preprocess(tf.constant(raw))
    try:
        found = {enforce_f32: on_gpu(path, enforce_f32).network(inputs) for enforce_f32 in modes}
    except RuntimeError:
        return "Refused"
    gaps = {"float32" if x else "float16": task.disagreement(inputs, y) for x, y in found.items()}
    return "Whole: " + ", ".join(f"{gap:.1e} in {mode}" for mode, gap in gaps.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--size", type=int, nargs=2, help="For the source model too.")
    parser.add_argument("--set", action="append", default=[], help="An option of the model.")
    parser.add_argument("--only", nargs="+", type=int, default=range(len(EXPORTS)), help="Rows.")
    arguments = parser.parse_args()
    options = (setting.split("=") for setting in arguments.set)
    source = kt.load(arguments.model, **{key: parse_yaml(value, key) for key, value in options})
    if arguments.size:
        source = kt.load(source.task.at_size(tuple(arguments.size)))
    from keras_transformers.export.check import some_inputs

    name, before = source.task.main_score, source.evaluate(arguments.data)
    examples = source.task.align(source.task.open(arguments.data).read(None))
    raw = [raw for _, raw in some_inputs(source.task, examples, 1)]
    print(f"| {arguments.model} | MB | ms | Change from {name} {before[name]:.4f} | On the GPU |")
    for row, (file, settings) in ([*EXPORTS.items()][at] for at in arguments.only):
        path, is_litert = arguments.out / file, file.endswith(".tflite")
        # Only this kind needs the data; the others would score the source model again.
        data = arguments.data if settings.get("device") == "npu" else None
        try:
            report = source.export(path, data=data, **settings)
        except kt.UserError as error:
            print(f"| {row} | | | {error} | |", flush=True)
            continue
        exported = kt.load(path)
        change = (report if data else exported.evaluate(arguments.data))[name] - before[name]
        last = str(report.get("share_of_products", ""))
        if is_litert and not data:
            if source.task.kind == "translation":
                path = path.with_name(f"gpu-{file}")
                source.export(path, device="gpu", **settings)
            last = on_the_gpu(
                source.task, path, raw, [False] if "precision" in settings else [False, True]
            )
        cells = f"{report['bytes'] / 1e6:.0f} | {exported.benchmark()['median_ms']:.0f}"
        print(f"| {row} | {cells} | {change:+.4f} | {last} |", flush=True)


if __name__ == "__main__":
    main()
