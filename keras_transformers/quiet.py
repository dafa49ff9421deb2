"""What reaches the terminal: our messages do, and the native libraries' chatter does not."""

import atexit
import contextlib
import gc
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

# Someone who has set TensorFlow's log level wants to see its log.
_HIDE_NATIVE_LOG = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
# Two threads would restore each other's descriptor, and leave standard error hidden.
_DIVERTING = threading.RLock()


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because progress bars and notebooks replace the stream.
        print(self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("keras_transformers")
log.addHandler(_StandardError())
log.setLevel(logging.INFO)
log.propagate = False


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """Drops our own messages."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


@contextlib.contextmanager
def native_log_hidden() -> Iterator[None]:
    """Discards standard error. Some native code writes there whatever the log level is."""
    if not _HIDE_NATIVE_LOG:
        yield
        return
    with _DIVERTING:
        terminal = _divert_standard_error()
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)


def hide_native_log_at_exit() -> None:
    """What Python writes to standard error as it exits is still shown."""

    def hide() -> None:
        sys.stderr = os.fdopen(_divert_standard_error(), "w", buffering=1)

    if _HIDE_NATIVE_LOG:
        atexit.register(hide)


def _divert_standard_error() -> int:
    """Points it at nothing, and returns a descriptor for where it pointed."""
    sys.stderr.flush()
    terminal = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    return terminal


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """TensorFlow's import makes a million objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def start_keras_quietly() -> None:
    """Imports Keras and its backend, unless the program has done so already."""
    if "keras" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with native_log_hidden(), _collection_paused():
        importlib.import_module("keras")
    if _HIDE_NATIVE_LOG:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
