"""Builds the plans that an engine would build at start-up, for this machine's GPU or for a named one."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from cosyserve.models.checkpoint import Checkpoint
from cosyserve.runner.backends.choose import graph_of
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.platforms import choose_platform
from cosyserve.runner.trt.library import INSTALL, RTX, Library, installed
from cosyserve.runner.trt.plans import Builder, architecture_of, named_targets


def choose_builder(target: str | None, device: str, dtype: str) -> tuple[Builder, torch.device | None]:
    """The builder, and the GPU that it builds on if it needs one."""
    if target is not None and not re.fullmatch(r"sm_[0-9]{2,3}", target):
        raise BackendError(f"--target must be an architecture such as sm_89, not {target!r}.")
    if not (flavours := installed()):
        raise BackendError(f"TensorRT isn't installed: {INSTALL}.")
    gpu = None
    if torch.cuda.is_available() and not torch.version.hip:
        gpu = choose_platform(device).device
        if gpu.type != "cuda" or target not in (None, f"sm_{architecture_of(gpu)}"):
            gpu = None
    if gpu is not None:
        library, architecture = Library(flavours[0]), architecture_of(gpu)
    elif target is None:
        raise BackendError("There is no NVIDIA GPU to build for. With tensorrt-rtx, name one: --target sm_89.")
    elif RTX not in flavours:
        raise BackendError(f"Only tensorrt-rtx can build for {target} on a machine that has none: {INSTALL}.")
    else:
        library, architecture = Library(RTX), int(target[3:])
        if architecture not in (known := named_targets(library)):
            raise BackendError(f"{library} builds for {', '.join(f'sm_{n}' for n in known)}, not for {target}.")
    if dtype == "bfloat16" and architecture < 80:
        raise BackendError(f"sm_{architecture} has no bfloat16. Use --dtype auto.")
    return Builder(library, architecture, exact=dtype == "float32" or architecture < 80), gpu


def build_plans(
    checkpoint: Checkpoint,
    networks: Sequence[str],
    builder: Builder,
    gpu: torch.device | None,
    folder: Path,
    force: bool,
) -> Iterator[tuple[Path, bool]]:
    """Each network's plan, and whether it had to be built."""
    for network in networks:
        graph = graph_of(network, checkpoint, torch.float32 if builder.exact else torch.bfloat16)
        with contextlib.nullcontext() if gpu is None else torch.cuda.device(gpu):
            result = builder.entry(graph, folder).build(functools.partial(builder.build, graph), force)
        yield result
