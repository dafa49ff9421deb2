"""Runs a task on Keras, on a SavedModel or on LiteRT, behind one protocol."""

from keras_transformers.runtimes.keras_runtime import KerasRuntime
from keras_transformers.runtimes.litert import LiteRTRuntime
from keras_transformers.runtimes.runtime import Runtime, score, serve_named
from keras_transformers.runtimes.saved_model import SavedModelRuntime

__all__ = ["KerasRuntime", "LiteRTRuntime", "Runtime", "SavedModelRuntime", "score", "serve_named"]
