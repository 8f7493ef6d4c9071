"""Loads the library that suits this CPU, and calls it."""

import ctypes
import struct
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from cosyserve.runner.kernels.native.build import INSTRUCTION_SETS, InstructionSet, library_path, this_machine

Argument = Tensor | int | float | None
Call = tuple[Any, bytes, tuple[Argument, ...]]  # a kernel, its struct, and what that points to
T = TypeVar("T")

# Each function's struct, field by field: q for a word or a pointer, d for a double.
LAYOUTS = {
    "pack": "8q",
    "linear": "12qd4q",
    "normalise": "6qd2q",
    "convolve": "18q",
    "winograd": "18q",
    "extend": "10q",
    "flow_attend": "16q",
    "lm_attend": "15q",
    "embed": "11q",
    "sample": "7q",
}


class NoKernelsError(Exception):
    """Why a library can't be used here."""


class _Recording(threading.local):
    calls: list[Call] | None = None


class Library:
    """One library, and threads of its own, which end when it is dropped. Any thread may call it."""

    def __init__(self, path: Path, title: str, threads: int) -> None:
        self.title, self.threads = title, threads
        library = ctypes.CDLL(str(path))
        library.open_pool.argtypes, library.open_pool.restype = [ctypes.c_int64], ctypes.c_void_p
        library.close_pool.restype = None
        self._pool = pool = ctypes.c_void_p(library.open_pool(threads))
        if not pool:
            raise OSError(f"{threads} threads can't be started")
        self._functions = {name: (library[name], struct.Struct(layout).pack) for name, layout in LAYOUTS.items()}
        self._replay, self._recording = library.replay, _Recording()
        weakref.finalize(self, library.close_pool, pool).atexit = False

    def run(self, name: str, *arguments: Argument) -> None:
        """The fields of the function's struct, in order. Tensors must be contiguous, and of the types that it names."""
        function, pack = self._functions[name]
        packed = pack(*[a.data_ptr() if isinstance(a, Tensor) else a or 0 for a in arguments])
        if (calls := self._recording.calls) is not None:
            calls.append((function, packed, arguments))
        elif function(self._pool, packed):
            raise MemoryError(f"The {name} kernel ran out of memory.")

    def record(self, work: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Notes the kernels that `work` calls, and runs none. The function runs them all, on the same tensors."""
        calls: list[Call] = []
        self._recording.calls = calls
        try:
            result = work()
        finally:
            self._recording.calls = None
        parts = (part for function, packed, _ in calls for part in (function, ctypes.c_char_p(packed)))
        addresses = [ctypes.cast(part, ctypes.c_void_p) for part in parts]
        table = (ctypes.c_void_p * (len(addresses) + 2))(*addresses)

        def replay(_kept_alive: object = calls) -> None:
            if self._replay(self._pool, table):
                raise MemoryError("A native kernel ran out of memory.")

        return replay, result


def runnable() -> list[InstructionSet]:
    """Those that this CPU has, the best first."""
    has = torch.cpu.get_capabilities()
    return [each for each in INSTRUCTION_SETS if each.machine == this_machine() and all(map(has.get, each.needs))]


def load_library(instructions: InstructionSet, threads: int) -> Library:
    path = library_path(instructions)
    if not path.exists():
        raise NoKernelsError(f"{path} wasn't built. Install cosyserve again, with pip's -v to see why")
    try:
        return Library(path, instructions.title, threads)
    except OSError as error:
        raise NoKernelsError(f"{error}. Install cosyserve again") from error
