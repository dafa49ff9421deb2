"""What both sides of `gpu.py` are timed at, and their inputs."""

import numpy as np
from contest import SCENE_CLASSES, made_up_ids, made_up_objects

# A call is this many, and then waits for the GPU.
REPEATS = 10
WIDTH, HEADS, HIDDEN = 512, 8, 2048
LENGTHS = {f"{length} tokens": length for length in (64, 512, 4096)}
LAYER_CASES = [(name, 16_384 // length) for name, length in LENGTHS.items()]
CASES = {
    "attention": LAYER_CASES,
    "encoder block": LAYER_CASES,
    "decoder block": LAYER_CASES,
    "matching loss": [("loss", 2), ("loss", 16)],
    "transformer": [("forward", 256), ("train", 256)],
    "vit": [("forward", 1), ("forward", 64), ("train", 64)],
    "detr": [("forward", 1), ("forward", 8), ("train", 4)],
    "deformable": [("forward", 1), ("forward", 4), ("train", 2)],
    "setr": [("forward", 1), ("forward", 4), ("train", 4)],
}
SIZES = {"vit": (224, 224), "detr": (800, 1066), "deformable": (800, 1066), "setr": (512, 512)}


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, "float32")


def examples(family: str, batch: int) -> tuple[np.ndarray, np.ndarray]:
    """A model's inputs and targets. Images have their channels last."""
    if family == "transformer":
        return made_up_ids(batch), made_up_ids(batch)
    images, random = normal(batch, *SIZES[family], 3), np.random.default_rng(0)
    if family == "vit":
        return images, random.integers(1000, size=batch, dtype="int32")
    if family == "setr":
        return images, random.integers(SCENE_CLASSES, size=images.shape[:3], dtype="int32")
    return images, made_up_objects(batch)


def predictions(batch: int) -> np.ndarray:
    """As DETR's for COCO: (batch, 6 layers, 100 queries, 4 + 92)."""
    values = normal(batch, 6, 100, 96)
    values[..., :4] = 1 / (1 + np.exp(-values[..., :4]))
    return values
