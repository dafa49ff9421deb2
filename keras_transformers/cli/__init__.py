"""The `keras-transformers` command."""

import atexit
import gc
import io
import sys

from keras_transformers.cli.commands import app, complain
from keras_transformers.errors import UserError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Whatever the locale, since what `predict` prints is read as UTF-8 by `evaluate`.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Or Python would spend a second taking TensorFlow apart as it exits.
    atexit.register(gc.freeze)
    try:
        app(prog_name="keras-transformers")
    except UserError as error:
        complain(error)
        sys.exit(2)
    except OSError as error:
        # Such as a folder on the way to a file that the user may not enter.
        complain(f"{error.filename}: {error.strerror}." if error.filename else error)
        sys.exit(2)
