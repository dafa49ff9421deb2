"""COCO's average precision, from pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_transformers.errors import UserError
from keras_transformers.tasks.task import Arrays

SUMMARY = {"ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5, "ar": 8}


class AveragePrecision:
    """A score is None if the data has no object of its size."""

    def __init__(self, labels: Sequence[str], class_ids: Sequence[int]) -> None:
        self._labels, self._class_ids = labels, class_ids
        self._images = 0
        self._true: list[dict[str, Any]] = []
        self._found: list[np.ndarray] = []

    def update(self, targets: Arrays | np.ndarray, served: Arrays) -> None:
        """`targets` are a stream's, or just the objects, (batch, n, 5)."""
        known = targets if isinstance(targets, dict) else {"objects": targets}
        for row, count in enumerate(served["count"]):
            self._images += 1
            own = {name: values[row] for name, values in known.items()}
            served_size = served["image_size"][row]
            size = own.get("size", served_size)[::-1]
            self._add_true(own, size)
            boxes = served["boxes"][row, :count] * np.tile(size / served_size[::-1], 2)
            starts, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
            scores, ids = (served[name][row, :count] for name in ("scores", "class_ids"))
            self._found.append(np.c_[np.full(count, self._images), starts, sizes, scores, ids])

    def _add_true(self, targets: Arrays, width_and_height: np.ndarray) -> None:
        for kind in {"objects", "crowds"} & targets.keys():
            rows = targets[kind]
            for at in np.flatnonzero((rows[:, 4] >= 0) & (rows[:, 2:4] > 0).all(axis=1)):
                centre, size = rows[at, :4].reshape(2, 2) * width_and_height
                self._true.append(
                    {
                        "id": len(self._true) + 1,
                        "image_id": self._images,
                        "category_id": self._class_ids[int(rows[at, 4])],
                        "bbox": [*(centre - size / 2), *size],
                        "area": targets["areas"][at] if "areas" in targets else size.prod(),
                        "iscrowd": int(kind == "crowds"),
                    }
                )

    def result(self) -> dict[str, Any]:
        if not (
            present := sorted({each["category_id"] for each in self._true if not each["iscrowd"]})
        ):
            raise UserError("The images to be scored have no objects, so they have no AP.")
        # pycocotools reports on standard output, which is for results.
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = self._evaluation(present)
        scores = {name: float(evaluation.stats[at]) for name, at in SUMMARY.items()}
        by_class = evaluation.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
        labels = dict(zip(self._class_ids, self._labels, strict=True))
        return {name: score if score >= 0 else None for name, score in scores.items()} | {
            "ap_by_class": {labels[id]: float(ap) for id, ap in zip(present, by_class, strict=True)}
        }

    def _evaluation(self, class_ids: list[int]) -> Any:
        # Imported here, so that other tasks start sooner.
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        true: Any = COCO()
        true.dataset = {
            "info": {},
            "images": [{"id": id} for id in range(1, self._images + 1)],
            "categories": [{"id": id} for id in class_ids],
            "annotations": self._true,
        }
        true.createIndex()
        found = np.concatenate(self._found)
        evaluation = COCOeval(true, true.loadRes(found) if len(found) else COCO(), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return evaluation
