"""Why torch can't use an NVIDIA GPU that is there.

The driver is asked directly: a torch without CUDA says nothing, and one with it warns only its first caller.
"""

import ctypes
import os
import re
import sys

import torch

NO_GPU = (34, 100)  # cuInit's answers for a toolkit's stub of the driver, and for no visible device


def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs, or (0, 0) with no driver."""
    version = ctypes.c_int(0)
    if library := _library():
        library.cuDriverGetVersion(ctypes.pointer(version))
    return version.value // 1000, version.value % 1000 // 10


def why_no_cuda() -> str:
    """The cause and its remedy. Nothing if torch has a GPU, if there is none, or if it was hidden on purpose."""
    if torch.cuda.is_available() or not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        return ""
    if not (library := _library()) or library.cuInit(0) in NO_GPU:
        return ""
    (major, minor), name, needed = driver_version(), f"torch {torch.__version__}", torch.version.cuda
    install = f"a build of torch for CUDA {major}.{minor} or older"
    if not needed:
        return f"There is an NVIDIA GPU, but {name} was built without CUDA. Install {install}."
    if major < int(needed.split(".")[0]):  # within a major version, an older driver will do
        return (
            f"The NVIDIA driver is too old: it runs CUDA up to {major}.{minor}, and {name} needs {needed}. "
            f"Update the driver, or install {install}."
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        return f"There is an NVIDIA driver, but {name} can't start it ({error}). Mend the driver until nvidia-smi runs."
    return ""
