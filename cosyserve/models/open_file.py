"""A model's file, held open. A trainer may delete or overwrite it at any moment."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from cosyserve.blame import rule_out_shortage
from cosyserve.errors import CheckpointError

SAMPLE_BYTES, SAMPLES = 1 << 18, 16


class OpenFile:
    """It stays readable once it is deleted. It is never mapped: a mapped file that is cut short kills the process."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        with self._reading():
            self.file = path.open("rb")
            weakref.finalize(self, self.file.close)
            self.stamp = self._stamp()
            self.identity = (str(path.resolve()), *self.stamp)

    @property
    def location(self) -> Path:
        """For a library that takes only a path."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self.path.stat(), os.fstat(self.file.fileno())):
                return self.path
        return Path("/dev/fd", str(self.file.fileno()))

    def read_into(self, buffer: memoryview, offset: int) -> None:
        with self._reading():
            self.file.seek(offset)
            count = self.file.readinto(buffer)
            if self._stamp() != self.stamp:
                raise CheckpointError(f"{self.path} changed while it was being read. Try again once it is whole.")
        if count != len(buffer):
            raise CheckpointError(f"{self.path} is cut off. Download it again.")

    def sample(self) -> bytes:
        """Its size and blocks from start to end, as they are now. Stores hold a hash of this, so it must not change."""
        with self._reading():
            size = self.file.seek(0, os.SEEK_END)
            blocks = [str(size).encode()]
            for block in range(SAMPLES):
                self.file.seek(max(0, size - SAMPLE_BYTES) * block // (SAMPLES - 1))
                blocks.append(self.file.read(SAMPLE_BYTES))
            self.file.seek(0)  # on macOS, whoever opens `location` shares this position
        return b"".join(blocks)

    def _stamp(self) -> tuple[int, int]:
        stat = os.fstat(self.file.fileno())
        return stat.st_size, stat.st_mtime_ns

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            rule_out_shortage(error, self.path)
            raise CheckpointError(f"{self.path} can't be read: {error.strerror}.") from error
