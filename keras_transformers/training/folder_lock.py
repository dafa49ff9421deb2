"""Keeps a second process out of a run folder. A killed one leaves nothing to clear up."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from keras_transformers.errors import FolderTakenError, UserError
from keras_transformers.remote import RemotePath
from keras_transformers.storage import read_bytes, write_text, writing

LOCK_FILE = ".lock"
SECONDS_BETWEEN_BEATS, BEATS_AWAITED = 5.0, 3


def locked(folder: Path) -> contextlib.AbstractContextManager[None]:
    refusal = FolderTakenError(
        f"Another process is training into {folder}. Stop it, or change --out."
    )
    lock = _by_heartbeat if isinstance(folder, RemotePath) else _by_the_system
    return lock(folder / LOCK_FILE, refusal)


@contextlib.contextmanager
def _by_the_system(path: Path, refusal: UserError) -> Iterator[None]:
    is_new, lock = not path.parent.exists(), filelock.FileLock(path, timeout=0)
    with writing(f"into {path.parent}"):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise refusal from None
    try:
        yield
    finally:
        # A run that was refused before it wrote anything leaves no folder.
        if is_new and [*path.parent.iterdir()] == [path]:
            with contextlib.suppress(OSError):
                path.unlink()
                path.parent.rmdir()
        lock.release()


@contextlib.contextmanager
def _by_heartbeat(path: Path, refusal: UserError) -> Iterator[None]:
    """Object stores have no locks, so the owner keeps changing a file. No clocks are compared."""
    if path.exists():
        last = read_bytes(path)
        time.sleep(BEATS_AWAITED * SECONDS_BETWEEN_BEATS)
        if path.exists() and read_bytes(path) != last:
            raise refusal
    write_text(path, first := uuid.uuid4().hex)
    # Of two that start together, the one that wrote last goes on.
    time.sleep(SECONDS_BETWEEN_BEATS / 2)
    if read_bytes(path).decode() != first:
        raise refusal
    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(SECONDS_BETWEEN_BEATS):
            with contextlib.suppress(UserError):
                write_text(path, uuid.uuid4().hex)

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        heart.join()
        with contextlib.suppress(OSError):
            path.unlink()
