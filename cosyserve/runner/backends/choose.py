"""Which back end runs each network, and why."""

import importlib.util
import logging
from dataclasses import dataclass
from pathlib import Path

import torch

from cosyserve.models.checkpoint import Checkpoint
from cosyserve.runner.backends import onnx_runtime
from cosyserve.runner.backends.binding import Binding, Session
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.flow import flow_graph
from cosyserve.runner.backends.graph import Graph
from cosyserve.runner.backends.self_check import self_check
from cosyserve.runner.backends.vocoder import vocoder_graph
from cosyserve.runner.lane import Lane
from cosyserve.runner.platforms import Platform
from cosyserve.runner.trt import library, session

logger = logging.getLogger(__name__)

NETWORKS = ("vocoder", "flow")
ASKED = "asked for by name"


@dataclass(frozen=True)
class Choice:
    network: str
    backend: str  # torch, onnxruntime or tensorrt
    reason: str

    def __str__(self) -> str:
        return f"{self.network} on {self.backend} ({self.reason})"


def choose(network: str, asked: str, platform: Platform) -> Choice:
    """What `start` will try. It loads nothing, so a back end that can't be had is refused at once."""
    if asked != "auto":
        if obstacle := _obstacle(asked, platform):
            raise BackendError(f"The {network} can't run on {asked}: {obstacle}. Or use --{network}-backend auto.")
        return Choice(network, asked, ASKED)
    if platform.name == "cuda" and network == "vocoder":
        obstacle = _obstacle("tensorrt", platform)
        return Choice(network, "torch" if obstacle else "tensorrt", obstacle or "TensorRT is installed")
    # ONNX Runtime has won at no size that benchmarks/backends.py was run at, and the flow on TensorRT is unmeasured.
    return Choice(network, "torch", f"the default on {platform.name}")


def _obstacle(backend: str, platform: Platform) -> str:
    if backend == "tensorrt" and platform.name != "cuda":
        return f"TensorRT needs an NVIDIA GPU, and the device is {platform.name}"
    if backend == "tensorrt" and not library.installed():
        return f"TensorRT isn't installed; {library.INSTALL}"
    if backend == "onnxruntime" and platform.name != "cpu":
        return f"ONNX Runtime is used on CPUs only, and the device is {platform.name}"
    if backend == "onnxruntime" and not importlib.util.find_spec("onnxruntime"):
        return "it isn't installed; pip install onnxruntime"
    return ""


def graph_of(network: str, checkpoint: Checkpoint, dtype: torch.dtype) -> Graph:
    return vocoder_graph(checkpoint) if network == "vocoder" else flow_graph(checkpoint, dtype)


def start(choice: Choice, checkpoint: Checkpoint, platform: Platform, folder: Path) -> tuple[Choice, Binding | None]:
    """Builds what `folder` lacks, loads it and checks it. If that fails, only `auto` falls back to torch."""
    network, binding = choice.network, None
    if choice.backend != "torch":
        try:
            binding, figures = _bind(choice, checkpoint, platform, folder)
        except (BackendError, RuntimeError) as error:  # the second is how torch reports what the device says
            if choice.reason == ASKED:
                remedy = f"Use --{network}-backend torch or auto to go without it."
                raise BackendError(f"The {network} can't run on {choice.backend}. {error} {remedy}") from error
            # As text, since a kept log record would keep the traceback, and with it the engine's memory.
            logger.warning("The %s runs on torch, since it can't on %s. %s", network, choice.backend, str(error))
            return Choice(network, "torch", f"{choice.backend} failed. {error}"), None
        choice = Choice(network, choice.backend, f"{choice.reason}; {figures}")
    logger.info("The %s runs on %s: %s.", network, choice.backend, choice.reason)
    return choice, binding


def _bind(choice: Choice, checkpoint: Checkpoint, platform: Platform, folder: Path) -> tuple[Binding, str]:
    dtype = platform.dtype if choice.backend == "tensorrt" else torch.float32  # ONNX Runtime has no bfloat16 kernels
    graph, exact = graph_of(choice.network, checkpoint, dtype), dtype == torch.float32
    opened: Session
    if choice.backend == "tensorrt":
        opened = session.open_session(graph, folder, library.Library(library.installed()[0]), platform.device, exact)
    else:
        opened = onnx_runtime.open_session(graph, folder)
    binding = Binding(graph.signature, opened)
    with Lane(platform).active():
        return binding, self_check(graph, binding, platform.device, exact)
