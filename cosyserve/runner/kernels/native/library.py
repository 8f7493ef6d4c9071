"""Loads the library that suits this CPU, and calls it."""

import ctypes
import struct
import weakref
from pathlib import Path

import torch
from torch import Tensor

from cosyserve.runner.kernels.native.build import INSTRUCTION_SETS, InstructionSet, library_path, this_machine

Argument = Tensor | int | float | None

# Each function's struct, field by field: q for a word or a pointer, d for a double.
LAYOUTS = {
    "pack": "8q",
    "linear": "12qd4q",
    "normalise": "5qdq",
    "convolve": "18q",
    "extend": "10q",
    "flow_attend": "15q",
    "lm_attend": "15q",
}


class NoKernelsError(Exception):
    """Why a library can't be used here."""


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
        weakref.finalize(self, library.close_pool, pool).atexit = False

    def run(self, name: str, *arguments: Argument) -> None:
        """The fields of the function's struct, in order. Tensors must be contiguous, and of the types that it names."""
        function, pack = self._functions[name]
        if function(self._pool, pack(*[a.data_ptr() if isinstance(a, Tensor) else a or 0 for a in arguments])):
            raise MemoryError(f"The {name} kernel ran out of memory.")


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
