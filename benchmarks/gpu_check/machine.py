"""The machine that the check runs on."""

import importlib.metadata
import os
import platform
import sys

import torch

from benchmarks.gpu_check.journal import AGAIN

FORMAT = 1  # of the file


def describe_machine(rehearse: bool) -> dict[str, object]:
    """Users send us this, so it names no host, person or path."""
    gpu = torch.cuda.get_device_properties(0) if torch.cuda.is_available() and not rehearse else None
    versions = {found.name.lower(): found.version for found in importlib.metadata.distributions() if found.name}
    return {
        "format": FORMAT,
        "rehearsal": rehearse,
        "gpu": gpu and f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB)",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **{name: versions.get(name) for name in ("triton", "tensorrt", "tensorrt_rtx")},
    }


def leave_if_the_device_is_lost() -> None:
    """After an illegal access, every later check of this process would fail for the same reason."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
    except RuntimeError:
        sys.stdout.flush()
        os._exit(AGAIN)
