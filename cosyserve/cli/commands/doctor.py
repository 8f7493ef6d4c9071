"""Say what would run here, and what to install for more."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform as system
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.options import EngineOptions

if TYPE_CHECKING:
    from cosyserve.runner.platforms import Platform

PACKAGES = ("cosyserve", "torch", "triton", "onnxruntime", "onnx", "tensorrt", "tensorrt-rtx", "av", "ray")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_engine_flags(parser)


def _versions() -> Iterator[str]:
    for name in PACKAGES:
        try:
            yield f"{name} {importlib.metadata.version(name)}"
        except importlib.metadata.PackageNotFoundError:
            continue


def _folder(folder: Path) -> str:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return f"{folder} ({size / 1e6:.1f} MB{'' if writable else ', NOT WRITABLE'})"


def advice(platform: "Platform") -> Iterator[str]:
    from cosyserve.runner.driver import why_no_cuda
    from cosyserve.runner.trt import library

    if platform.name == "cuda":
        if not platform.triton:
            yield "Install triton and a C compiler, for the faster kernels."
        if not library.installed():
            yield "pip install 'cosyserve[tensorrt]' gives the vocoder to TensorRT, if that is faster at start-up."
    if platform.name == "cpu":
        if cause := why_no_cuda():
            yield cause
        yield "--guidance-every and --flow-steps trade accuracy for the full-size model's speed."
        huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
        if huge_pages.exists() and "[never]" in huge_pages.read_text():
            yield f"Huge pages are off: write madvise to {huge_pages}."
    if not importlib.util.find_spec("ray"):
        yield "pip install 'cosyserve[ray]' allows --replicas, for more devices than one."


def run(args: argparse.Namespace) -> None:
    import torch

    from cosyserve.engine.assembly import choose_backends, plan_folder, trial_folder
    from cosyserve.runner.kernels.native import verdicts
    from cosyserve.runner.platforms import choose_platform
    from cosyserve.threads import usable_threads
    from cosyserve.voices.folders import cache_folder, data_folder

    options = EngineOptions(**engine_arguments(args))
    platform = choose_platform(options.device, options.dtype, options.eager)
    cpu = f"{torch.backends.cpu.get_cpu_capability()}, {usable_threads()} threads"
    rows = [
        ("system", f"{system.system()} {system.machine()}, Python {system.python_version()}"),
        ("packages", ", ".join(_versions())),
        ("platform", platform.describe()),
        ("device", torch.cuda.get_device_name(platform.device) if platform.is_gpu else cpu),
        ("free memory", f"{platform.free_memory() / 1e9:.1f} GB, for the weights and the caches"),
        *(("back end", str(choice)) for choice in choose_backends(options, platform)),
        ("stored voices", _folder(data_folder() / "voices")),
        ("voice cache", _folder(cache_folder() / "voices")),
        ("plan cache", _folder(plan_folder())),
        *(("last trials", line) for line in verdicts.latest(trial_folder())),
        *(("for more", line) for line in advice(platform)),
    ]
    print("\n".join(f"{name:15}{value}" for name, value in rows))
