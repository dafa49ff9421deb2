"""Transformer layers and models for Keras 3, from a folder of files to a served model.

Importing this package is cheap: each part, and TensorFlow with it, loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_transformers.allocator import pool_tensor_memory
from keras_transformers.errors import UserError

if TYPE_CHECKING:
    from keras_transformers import layers, losses, models, tasks
    from keras_transformers.api import list_presets, list_recipes, load, pack, train
    from keras_transformers.explanations import Explanation
    from keras_transformers.predictor import Predictor

__version__ = "0.1.0"
__all__ = [
    "Explanation",
    "Predictor",
    "UserError",
    "layers",
    "list_presets",
    "list_recipes",
    "load",
    "losses",
    "models",
    "pack",
    "tasks",
    "train",
]

pool_tensor_memory()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from keras_transformers.quiet import start_keras_quietly

    start_keras_quietly()
    if name in ("layers", "losses", "models", "tasks"):
        return importlib.import_module(f"{__name__}.{name}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)


def __dir__() -> list[str]:
    return __all__
