"""A corpus's token ids in a temporary file, so that any pair can be read at any time."""

import tempfile
import threading
import weakref

import numpy as np

from keras_transformers.storage import writing


class TokenFile:
    """Only each pair's place and its two lengths are held in memory."""

    def __init__(self, most_pairs: int, vocabulary_size: int) -> None:
        self._type = np.min_scalar_type(vocabulary_size)
        self._lengths = np.zeros((most_pairs, 2), "int32")
        self._starts = np.zeros(most_pairs + 1, "int64")
        self._count = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._in_use = threading.Lock()

    @property
    def lengths(self) -> np.ndarray:
        """(pairs,): that of the longer side."""
        return self._lengths[: self._count].max(axis=1)

    def append(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        """Padded sources and targets, (pairs, 2, room), and their `lengths`, (pairs, 2)."""
        first, self._count = self._count, self._count + len(ids)
        self._lengths[first : self._count] = lengths
        sizes = lengths.sum(axis=1) * self._type.itemsize
        self._starts[first + 1 : self._count + 1] = self._starts[first] + np.cumsum(sizes)
        content = ids[np.arange(ids.shape[2]) < lengths[..., None]].astype(self._type).tobytes()
        with writing(f"the corpus's token ids into {tempfile.gettempdir()} (TMPDIR)"):
            while content:
                content = content[self._file.write(content) :]

    def read(self, rows: np.ndarray, room: int, pad_id: int) -> np.ndarray:
        """-> int32 (rows, 2, room)."""
        parts = []
        with self._in_use:
            for start, end in np.c_[self._starts[rows], self._starts[rows + 1]].tolist():
                self._file.seek(start)
                parts.append(self._file.read(end - start))
        ids = np.full((len(rows), 2, room), pad_id, "int32")
        is_token = np.arange(room) < self._lengths[rows, :, None]
        ids[is_token] = np.frombuffer(b"".join(parts), self._type)
        return ids
