"""Which back end runs each network, and why."""

import importlib.util
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cosyserve.models.checkpoint import Checkpoint
from cosyserve.runner.backends import onnx_runtime
from cosyserve.runner.backends.binding import Binding, Session
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.flow import flow_graph
from cosyserve.runner.backends.graph import Graph
from cosyserve.runner.backends.self_check import self_check
from cosyserve.runner.backends.timing import STREAMS, vocoder_seconds
from cosyserve.runner.backends.vocoder import vocoder_graph
from cosyserve.runner.lane import Lane
from cosyserve.runner.platforms import Platform
from cosyserve.runner.trt import library, plans, session

logger = logging.getLogger(__name__)

NETWORKS = ("vocoder", "flow")
ASKED = "asked for by name"
TIMED = "if it is faster than torch when both are timed at start-up"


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
        return Choice(network, "torch" if obstacle else "tensorrt", obstacle or TIMED)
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
    """Builds what `folder` lacks, loads it and checks it. Only `auto` takes torch, if that fails or is no faster."""
    network, binding, failure = choice.network, None, ""
    if choice.backend != "torch":
        try:
            choice, binding = _try(choice, checkpoint, platform, folder)
        except (BackendError, RuntimeError) as error:  # the second is how torch reports what the device says
            if choice.reason == ASKED:
                remedy = f"Use --{network}-backend torch or auto to go without it."
                raise BackendError(f"The {network} can't run on {choice.backend}. {error} {remedy}") from error
            # As text, since a kept log record would keep the traceback, and with it the engine's memory.
            failure = str(error) or repr(error)
        platform.release_memory()  # the trial's graphs, and an engine that isn't kept
    if failure:
        logger.warning("The %s runs on torch, since it can't on %s. %s", network, choice.backend, failure)
        return Choice(network, "torch", f"{choice.backend} failed. {failure}"), None
    logger.info("The %s runs on %s: %s.", network, choice.backend, choice.reason)
    return choice, binding


def _try(choice: Choice, checkpoint: Checkpoint, platform: Platform, folder: Path) -> tuple[Choice, Binding | None]:
    binding, figures = _bind(choice, checkpoint, platform, folder)
    if choice.reason != TIMED:
        return replace(choice, reason=f"{choice.reason}; {figures}"), binding
    plain, bound = (vocoder_seconds(checkpoint, platform, which) for which in (None, binding))
    sizes = " and ".join(map(str, STREAMS))
    on_torch, on_engine = (" and ".join(f"{1000 * each:.2f}" for each in times) for times in (plain, bound))
    timed = f"a chunk for {sizes} streams took {on_torch} ms on torch, {on_engine} ms on {choice.backend}"
    if math.prod(bound) < math.prod(plain):  # so that a tenth gained counts the same at either size
        return replace(choice, reason=f"{timed}; {figures}"), binding
    return Choice(choice.network, "torch", timed), None


def _bind(choice: Choice, checkpoint: Checkpoint, platform: Platform, folder: Path) -> tuple[Binding, str]:
    dtype = platform.dtype if choice.backend == "tensorrt" else torch.float32  # ONNX Runtime has no bfloat16 kernels
    graph, exact = graph_of(choice.network, checkpoint, dtype), dtype == torch.float32
    opened: Session
    if choice.backend == "tensorrt":
        api = library.Library(library.installed()[0])
        capturable = choice.network == plans.CAPTURED and platform.graph_type is not None
        opened = session.open_session(graph, folder, api, platform.device, exact, capturable)
    else:
        opened = onnx_runtime.open_session(graph, folder)
    binding = Binding(graph.signature, opened)
    with Lane(platform).active():
        return binding, self_check(graph, binding, platform.device, exact)
