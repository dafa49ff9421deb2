"""Writes a task as a SavedModel or a `.tflite`, and keeps it only if it agrees with its source."""

from keras_transformers.export.exporter import export
from keras_transformers.export.options import ExportOptions

__all__ = ["ExportOptions", "export"]
