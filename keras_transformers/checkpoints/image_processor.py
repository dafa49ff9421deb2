"""Reads a checkpoint's `preprocessor_config.json` as the arguments of a task."""

from pathlib import Path
from typing import Any

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.storage import read_json

PILLOW_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}
IMAGENET_PIXELS = {"image_mean": [*IMAGENET_MEAN], "image_std": [*IMAGENET_STD]}
DETR_PROCESSOR = {"resample": 2, "size": 800, "max_size": 1333, **IMAGENET_PIXELS}


def preprocessing_arguments(checkpoint: Checkpoint, defaults: dict[str, Any]) -> dict[str, Any]:
    """A classifier's. `defaults` stand in for the keys, or the whole file, that are left out."""
    config, path = _read(checkpoint, defaults)
    size = _size(config["size"], path)
    sizes: dict[str, Any] = {"image_size": size}
    if config.get("do_center_crop"):
        sizes = {"image_size": _size(config.get("crop_size"), path), "resize_to": size}
    elif "crop_pct" in config:
        # ConvNeXt's processor, which ResNets use, crops only images of a small size.
        side = size if isinstance(size, int) else size[0]
        sizes |= {"resize_to": int(side / config["crop_pct"])} if side < 384 else {}
    return sizes | _pixel_steps(config)


def scaling_arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    """A detector's."""
    config, path = _read(checkpoint, DETR_PROCESSOR)
    if not config.get("do_resize", True):
        log.warning("%s turns resizing off. Images are scaled to its `size` all the same.", path)
    match config["size"]:
        case int(short):
            sizes = {"short_side": short, "long_side": config["max_size"]}
        case {"shortest_edge": int(short), "longest_edge": int(long)}:
            sizes = {"short_side": short, "long_side": long}
        case {"max_height": int(height), "max_width": int(width)}:
            sizes = {"within": (height, width)}
        case other:
            raise UserError(f"{path}: the size {other!r} must have a shortest and a longest edge.")
    return sizes | _pixel_steps(config)


def _read(checkpoint: Checkpoint, defaults: dict[str, Any]) -> tuple[dict[str, Any], Path]:
    path = checkpoint.folder / "preprocessor_config.json"
    if not path.is_file():
        log.warning("%s has no %s; using its model type's usual steps.", checkpoint.name, path.name)
    stated = read_json(path) if path.is_file() else {}
    config = defaults | {key: value for key, value in stated.items() if value is not None}
    if config["resample"] not in PILLOW_FILTERS:
        raise UserError(f"{path}: resample {config['resample']} is not one of {PILLOW_FILTERS}.")
    return config, path


def _pixel_steps(config: dict[str, Any]) -> dict[str, Any]:
    mean, std = config["image_mean"], config["image_std"]
    if not config.get("do_normalize", True):
        mean, std = 0.0, 1.0
    # Tasks divide pixels by 255; any other factor is folded into the mean and the deviation.
    factor = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    mean, std = ([v / factor for v in (x if isinstance(x, list) else [x] * 3)] for x in (mean, std))
    return {"resample": PILLOW_FILTERS[config["resample"]], "mean": mean, "std": std}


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
