"""The labelled photographs that the image contestants are calibrated, timed and scored on."""

import contextlib
import io
import json
import operator
import statistics
from pathlib import Path

import numpy as np
from contest import SHARED_DATA
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

CANVAS = 640, 480
CALIBRATION_IMAGES = 16


class ImageNet:
    """Calibrated on COCO's photographs."""

    score_name, max_drop = "top-1", 0.01

    def __init__(self, folder: Path) -> None:
        root = SHARED_DATA / "imagenet-sample"
        index = json.loads((root / "imagenet_class_index.json").read_text())
        numbers = {name: int(number) for number, (name, _) in index.items()}
        self.scored = sorted(root.glob("images/*/*"))
        self.calibration = sorted((SHARED_DATA / "coco-val2017").rglob("*.jpg"))[:64]
        self._classes = [numbers[path.parent.name] for path in self.scored]

    def score(self, answers: list[int], reference: list[int] | None = None) -> float:
        """With `reference`, that is taken for the truth."""
        return statistics.fmean(map(operator.eq, answers, reference or self._classes, strict=True))


class Coco:
    """Each is stretched over one canvas, so that files of one fixed size take them all.

    Padding would need a mask, which the engines' graphs do not take.
    """

    score_name, max_drop = "AP", 0.015

    def __init__(self, folder: Path) -> None:
        root = SHARED_DATA / "coco-val2017"
        whole = json.loads(next(root.glob("annotations/instances*.json")).read_text())
        images = whole["images"]
        parts = {"calibration": images[:CALIBRATION_IMAGES], "scored": images[CALIBRATION_IMAGES:]}
        for name, part in parts.items():
            self._content = whole | _written(part, whole, root / "val2017", folder / name)
            (folder / name / "annotations.json").write_text(json.dumps(self._content))
        self.calibration, self.scored = (
            [folder / name / image["file_name"] for image in part] for name, part in parts.items()
        )

    def _rows(self, answers: list) -> list[dict]:
        return [
            {"image_id": image["id"], "bbox": [x, y, right - x, bottom - y], "score": score}
            | {"category_id": int(label), "area": (right - x) * (bottom - y), "iscrowd": 0}
            for image, rows in zip(self._content["images"], answers, strict=True)
            for x, y, right, bottom, score, label in rows
        ]

    def score(self, answers: list, reference: list | None = None) -> float:
        """With `reference`, its confident detections are taken for the truth."""
        true = COCO()
        true.dataset = {"info": {}} | self._content
        if reference:
            sure = (row for row in self._rows(reference) if row["score"] >= 0.9)
            true.dataset["annotations"] = [row | {"id": at} for at, row in enumerate(sure, 1)]
        with contextlib.redirect_stdout(io.StringIO()):
            true.createIndex()
            evaluation = COCOeval(true, true.loadRes(self._rows(answers)), "bbox")
            for stage in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
                stage()
        return float(evaluation.stats[0])


def _written(images: list[dict], whole: dict, source: Path, folder: Path) -> dict:
    folder.mkdir(exist_ok=True)
    scales = {x["id"]: np.divide(CANVAS, (x["width"], x["height"])) for x in images}
    for image in images:
        picture = Image.open(source / image["file_name"]).convert("RGB")
        picture.resize(CANVAS).save(folder / image["file_name"], quality=95)
    annotations = [
        each | {"bbox": [*np.tile(scale, 2) * each["bbox"]], "area": scale.prod() * each["area"]}
        for each in whole["annotations"]
        if (scale := scales.get(each["image_id"])) is not None
    ]
    sizes = dict(zip(("width", "height"), CANVAS, strict=True))
    return {"images": [image | sizes for image in images], "annotations": annotations}
