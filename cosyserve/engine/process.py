"""An engine's threads stay behind at a fork, so a child that used the engine would wait for them for ever."""

import ctypes
import os
from collections.abc import Callable

from cosyserve.errors import EngineClosedError


class HomeProcess:
    """The process that made it."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_this_one(self) -> bool:
        return os.getpid() == self._pid

    def check(self) -> None:
        if not self.is_this_one:
            raise EngineClosedError(
                f"This engine belongs to process {self._pid}, and can't be used after a fork. "
                'Make an Engine in each process, and start them with multiprocessing\'s "spawn".'
            )

    def close(self, close: Callable[[], None]) -> None:
        """In a child, what `close` refers to is leaked instead, since its libraries' destructors join threads too."""
        if self.is_this_one:
            close()
        else:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(close))
