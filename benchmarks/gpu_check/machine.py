"""What the check ran on. Users send us this, so it names no host, person or path."""

import importlib.metadata
import os
import platform

import torch

FORMAT = 1  # of the file


def describe_machine(rehearse: bool) -> dict[str, object]:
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
