"""Reads a checkpoint's `preprocessor_config.json` as the arguments of a task."""

from typing import Any

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.storage import read_json

PILLOW_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}


def preprocessing_arguments(checkpoint: Checkpoint, defaults: dict[str, Any]) -> dict[str, Any]:
    """`defaults` stand in for the keys, or the whole file, that a checkpoint leaves out."""
    path = checkpoint.folder / "preprocessor_config.json"
    if not path.is_file():
        log.warning("%s has no %s; using its model type's usual steps.", checkpoint.name, path.name)
    stated = read_json(path) if path.is_file() else {}
    config = defaults | {key: value for key, value in stated.items() if value is not None}
    if config["resample"] not in PILLOW_FILTERS:
        raise UserError(f"{path}: resample {config['resample']} is not one of {PILLOW_FILTERS}.")

    size = _size(config["size"], path)
    if config.get("do_center_crop"):
        sizes = {"image_size": _size(config.get("crop_size"), path), "resize_to": size}
    else:
        sizes = {"image_size": size}

    mean, std = config["image_mean"], config["image_std"]
    if not config.get("do_normalize", True):
        mean, std = 0.0, 1.0
    # Tasks divide pixels by 255; any other factor is folded into the mean and the deviation.
    factor = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    mean, std = ([v / factor for v in (x if isinstance(x, list) else [x] * 3)] for x in (mean, std))
    return {**sizes, "resample": PILLOW_FILTERS[config["resample"]], "mean": mean, "std": std}


def _size(size: Any, path: object) -> int | tuple[int, int]:
    """(height, width), or the shorter side."""
    match size:
        case int(side):
            return side, side
        case [int(height), int(width)] | {"height": int(height), "width": int(width)}:
            return height, width
        case {"shortest_edge": int(side)}:
            return side
    raise UserError(f"{path}: cannot read the size {size!r}.")
