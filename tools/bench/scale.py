"""How soon a run on a large data set takes its first step, and whether its memory stays flat.

    python tools/bench/scale.py make FOLDER
    python tools/bench/scale.py start RECIPE FOLDER/boxes
    python tools/bench/scale.py start RECIPE FOLDER/text
    python tools/bench/scale.py memory RECIPE DATA --minutes 30

`make` writes a COCO file of the size of train2017 and a corpus of the size of WMT14's English and
German, from the photographs and the words in ../shared/data.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import keras_transformers as kt
from keras_transformers.strict_yaml import parse_yaml

STARTED = time.monotonic()
SHARED = Path(__file__).parents[3] / "shared" / "data"
IMAGES, BOXES, LINES = 118_000, 860_000, 4_500_000


def write_boxes(folder: Path, split: str, count: int) -> None:
    random, images = np.random.default_rng(0), []
    (folder / split).mkdir(parents=True)
    photos = sorted((SHARED / "coco-val2017").rglob("*.jpg"))
    sizes = [Image.open(photo).size for photo in photos]
    for id in range(count):
        path, (width, height) = folder / split / f"{id:012}.jpg", sizes[id % len(photos)]
        if id < len(photos):
            shutil.copy(photos[id], path)
        else:
            os.link(path.with_stem(f"{id % len(photos):012}"), path)
        images.append({"id": id, "file_name": path.name, "width": width, "height": height})
    # The polygons make the file as large as the real one.
    polygon = [random.uniform(0, 400, 56).round(2).tolist()]
    annotations = [
        {"id": id, "image_id": int(random.integers(count)), "category_id": id % 80 + 1}
        | {"bbox": random.uniform(5, 99, 4).round(2).tolist(), "area": 99.5, "iscrowd": 0}
        | {"segmentation": polygon}
        for id in range(count * BOXES // IMAGES)
    ]
    categories = [{"id": id, "name": f"class {id}"} for id in range(1, 81)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))


def write_text(folder: Path, language: str) -> None:
    """Lines of about 25 words, as frequent as in the news. One word in twenty is made up."""
    random, news = np.random.default_rng(0), (SHARED / "wmt-newstest").rglob(f"*.{language}")
    words = [word for path in sorted(news) for word in path.read_text().split()]
    words += [a[:5] + b[-4:] for a, b in random.choice(words, (300_000, 2)).tolist()]
    shares = np.where(
        np.arange(len(words)) < len(words) - 300_000, 0.95 / (len(words) - 300_000), 0.05 / 300_000
    )
    table = np.array(words, object)
    folder.mkdir(exist_ok=True)
    with (folder / f"train.{language}").open("w") as file:
        for _ in range(LINES // 50_000):
            ends = np.cumsum(random.gamma(4, 6, 50_000).astype(int) + 1).tolist()
            drawn = table[random.choice(len(words), ends[-1], p=shares)].tolist()
            file.writelines(
                f"{' '.join(drawn[a:b])}\n" for a, b in zip([0, *ends], ends, strict=False)
            )


def gigabytes(field: str) -> float:
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    )


def watched(mode: str) -> object:
    import keras

    class Watch(keras.callbacks.Callback):
        steps = 0

        def on_train_batch_begin(self, batch, logs=None):
            if not self.steps:
                self.report("The first step begins")

        def on_train_batch_end(self, batch, logs=None):
            self.steps += 1
            if mode == "start":
                self.report("It ends")
                sys.exit()

        def on_epoch_end(self, epoch, logs=None):
            self.report(f"After {self.steps} steps")

        def report(self, moment):
            memory = f"{gigabytes('VmRSS'):.2f} GB, and at most {gigabytes('VmHWM'):.2f} GB"
            print(f"{moment}: {time.monotonic() - STARTED:.0f} s, {memory}", flush=True)

    return Watch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["make", "start", "memory"])
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--set", action="append", default=[], help="A value of the recipe.")
    arguments = parser.parse_args()
    if arguments.mode == "make":
        folder = Path(arguments.paths[0])
        write_boxes(folder / "boxes", "train2017", IMAGES)
        write_boxes(folder / "boxes", "val2017", 5000)
        for language in ("en", "de"):
            write_text(folder / "text", language)
        return
    changes = (setting.split("=") for setting in arguments.set)
    overrides = {key: parse_yaml(value, key) for key, value in changes}
    with tempfile.TemporaryDirectory() as out:
        # In this order, so that Keras is imported quietly.
        train, watch = kt.train, watched(arguments.mode)
        train(
            *arguments.paths, out, minutes=arguments.minutes, overrides=overrides, callbacks=[watch]
        )


if __name__ == "__main__":
    main()
