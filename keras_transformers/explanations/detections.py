"""Where each detection's query looks, in the decoder's last cross-attention."""

import collections

import numpy as np

from keras_transformers.data.decoding import decode_image
from keras_transformers.errors import UserError
from keras_transformers.explanations.explanation import Explanation
from keras_transformers.explanations.recording import Attention, listening
from keras_transformers.plots import attention as plots
from keras_transformers.quiet import log
from keras_transformers.runtimes.runtime import first_row
from keras_transformers.tasks import Detection
from keras_transformers.tasks.detections import ranked
from keras_transformers.tasks.task import Tensors


def explain_objects(
    task: Detection, name: str, raw: bytes, inputs: Tensors, threshold: float | None
) -> Explanation:
    task, usual = task.configured(min_score=0.0), task.usual_threshold
    last: collections.deque[Attention] = collections.deque(maxlen=1)
    with listening(task.model, last.append):
        outputs = task.network(inputs)
    (attention,), served = last, first_row(task.postprocess(outputs))
    if attention.weights.shape[1] != outputs["logits"].shape[1]:
        raise UserError("The detector's last attention must go from its queries to the image.")
    result = task.result(name, raw, served, usual if threshold is None else threshold)
    if not result["objects"]:
        log.warning("%s: nothing reaches the threshold, so the best detection is shown.", name)
        result["objects"] = task.result(name, raw, served, 0.0)["objects"][:1]
    queries = (
        ranked(outputs["logits"], task.class_loss).queries[0, : len(result["objects"])].numpy()
    )

    weights, pixels = attention.weights.swapaxes(0, 1)[queries], decode_image(raw).numpy()
    photograph, legend = plots.panel(pixels), []
    if attention.points is None:
        arrays = {"attention": attention.grid.cells_of(weights)}
        mask = inputs["mask"][0].numpy()
        height, width = mask[:, 0].sum(), mask[0].sum()
        pictures = (
            plots.with_heat(photograph, attention.grid.to_pixels(x, mask.shape)[:height, :width])
            for x in arrays["attention"].mean(axis=1)
        )
    else:
        points = attention.points.swapaxes(0, 1)[queries]
        arrays = {"weights": weights, "points": points * np.float32(pixels.shape[1::-1])}
        pictures = (plots.with_points(photograph, *x) for x in zip(points, weights, strict=True))
        legend = plots.level_legend(weights.shape[2])
    scale = photograph.width / pixels.shape[1]
    panels = [
        (plots.caption(each["label"], each["score"]), plots.with_box(picture, each["box"], scale))
        for each, picture in zip(result["objects"][: plots.MOST_PANELS], pictures, strict=False)
    ]
    return Explanation(result, arrays, plots.side_by_side(panels, legend))
