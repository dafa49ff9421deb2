"""`make demo`: trains a small ViT on digits and runs both its exports; then runs a trained DETR.

The digits are those that scikit-learn ships, from the UCI repository (E. Alpaydin and C. Kaynak).
The photograph is the United States Navy's portrait of Grace Hopper, which matplotlib ships.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_digits

import keras_transformers as kt


def write_digits(folder: Path) -> None:
    """Writes `{train,validation}/<digit>/<number>.png`; every fifth image is for validation."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / ("train" if number % 5 else "validation") / str(digit) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.round(pixels * 255 / 16).astype(np.uint8)).save(path)


def classify(folder: Path) -> None:
    data = folder / "digits"
    write_digits(data)

    trained = kt.train("classification/vit_digits", data=data, out=folder / "run")
    exports = [
        trained.export("saved_models/digits")["path"],
        trained.export(folder / "digits.tflite", precision="int8")["path"],
    ]

    samples = [min((data / "validation" / digit).iterdir()) for digit in "379"]
    for path in exports:
        exported = kt.load(path)
        print(f"\n{path}: validation top-1 {exported.evaluate(data)['top1']:.3f}")
        for result in exported.predict(samples):
            print(f"  {exported.task.format_result(result)}")
    print(f"\nNext: .venv/bin/keras-transformers predict saved_models/digits {samples[0]}")


def detect(folder: Path) -> None:
    photograph = get_sample_data("grace_hopper.jpg", asfileobj=False)
    (result,) = kt.load("facebook/detr-resnet-50").predict(photograph, out=folder)
    found = ", ".join(f"{each['label']} {each['score']:.2f}" for each in result["objects"])
    print(f"\nDETR finds {found}. The picture is {result['picture']}")


def main() -> None:
    Path("runs").mkdir(exist_ok=True)
    folder = Path("runs", Path(tempfile.mkdtemp(prefix="demo-", dir="runs")).name)
    classify(folder)
    try:
        detect(folder)
    except kt.UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
