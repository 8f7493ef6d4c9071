"""Loads the library that suits this CPU, and calls it."""

import ctypes
import struct
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from cosyserve.runner.kernels.native.build import INSTRUCTION_SETS, InstructionSet, library_path, this_machine

Argument = Tensor | int | float | None
Call = tuple[Any, bytes, list[Tensor]]  # a kernel, its struct, and what that points to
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
    outputs: dict[int, Tensor]  # by address: the memory of all that `output` gave
    spare: defaultdict[tuple[int, ...], list[Tensor]]  # by shape: that of them which nothing refers to any more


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
            tensors, outputs = (a for a in arguments if isinstance(a, Tensor)), self._recording.outputs
            calls.append((function, packed, [outputs.get(a.untyped_storage().data_ptr(), a) for a in tensors]))
        elif function(self._pool, packed):
            raise MemoryError(f"The {name} kernel ran out of memory.")

    def output(self, *shape: int) -> Tensor:
        """For a kernel to fill. A recording keeps its memory, and so uses it again as soon as Python would free it."""
        if self._recording.calls is None:
            return torch.empty(shape, dtype=torch.float32, device="cpu")
        spare = self._recording.spare[shape]
        memory = spare.pop() if spare else torch.empty(shape, dtype=torch.float32, device="cpu")
        self._recording.outputs[memory.data_ptr()] = memory
        weakref.finalize(array := memory.numpy(), spare.append, memory)  # it dies with the last view of the result
        return torch.from_numpy(array)

    def record(self, work: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Notes the kernels that `work` calls, and runs none. The function runs them all, on the same tensors."""
        calls: list[Call] = []
        self._recording.calls, self._recording.outputs, self._recording.spare = calls, {}, defaultdict(list)
        try:
            result = work()
        finally:
            self._recording.calls, self._recording.outputs, self._recording.spare = None, {}, defaultdict(list)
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
