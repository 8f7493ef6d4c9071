"""Builds a graph's plan for one GPU architecture, and names its place in the cache."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.export import export
from cosyserve.runner.backends.graph import Graph
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.trt.library import RTX, Library
from cosyserve.runner.trt.progress import progress

logger = logging.getLogger(__name__)

CAPTURED = "vocoder"  # the flow's shapes grow with each chunk, so they are too many for graphs


def architecture_of(device: torch.device) -> int:
    """89 for sm_89."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def named_targets(library: Library) -> list[int]:
    """What it can build for with no GPU."""
    names = library.api.ComputeCapability.__members__ if library.flavour == RTX else ()
    return sorted(int(name[2:]) for name in names if name.startswith("SM"))


@dataclass(frozen=True)
class Builder:
    library: Library
    architecture: int  # one of `named_targets`, or the current CUDA device's
    exact: bool  # float32 may not become TF32

    def entry(self, graph: Graph, folder: Path) -> Entry:
        """The graph's digest covers its weights, code, dtype and shape profile."""
        key = graph.digest(), self.exact, self.library.flavour, self.library.version, self.architecture
        name = f"{graph.signature.network}-sm_{self.architecture}"
        return Entry(folder, name, ".plan", (*key, self._for_capture(graph)))

    def _for_capture(self, graph: Graph) -> bool:
        """TensorRT for RTX must be told at the build, which then fails for a graph that can't be captured."""
        return self.library.flavour == RTX and graph.signature.network == CAPTURED

    def build(self, graph: Graph) -> bytes:
        network, began = graph.signature.network, time.monotonic()
        logger.info(
            "Building the %s's plan for sm_%d with %s, which is done once.", network, self.architecture, self.library
        )
        model = export(graph)
        self.library.log.errors.clear()
        try:
            plan = self._compile(graph, model)
        except (RuntimeError, TypeError, ValueError) as error:  # how its constructors and setters fail
            raise BackendError(f"{self.library} couldn't build the {network}'s plan: {error}") from error
        logger.info("Built the %s's plan in %.0f s.", network, time.monotonic() - began)
        return plan

    def _compile(self, graph: Graph, model: bytes) -> bytes:
        trt, check, signature = self.library.api, self.library.check, graph.signature
        builder = trt.Builder(self.library.log)
        # The graph sets the precision. Version 10 must be asked for that; later ones know no other way.
        typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = check(builder.create_network(0 if typed is None else 1 << int(typed)), "create a network")
        parser = trt.OnnxParser(network, self.library.log)
        check(parser.parse(model), f"parse the {signature.network}'s graph")
        profile = check(builder.create_optimization_profile(), "create a shape profile")
        for port in signature.inputs:
            if len(set(shapes := [port.shape(sizes) for sizes in signature.profile])) > 1:
                profile.set_shape(port.name, *shapes)
        config = check(builder.create_builder_config(), "create its settings")
        check(config.add_optimization_profile(profile) >= 0, "take the shape profile")
        (config.clear_flag if self.exact else config.set_flag)(trt.BuilderFlag.TF32)
        if self.library.flavour == RTX:
            self._aim(config)
        if self._for_capture(graph):
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        with progress(trt, signature.network) as monitor:
            config.progress_monitor = monitor
            plan = builder.build_serialized_network(network, config)
        return bytes(check(plan, f"build the {signature.network}'s plan"))

    def _aim(self, config: Any) -> None:
        targets = self.library.api.ComputeCapability
        config.num_compute_capabilities = 1
        target = getattr(targets, f"SM{self.architecture}", targets.CURRENT)
        self.library.check(config.set_compute_capability(target, 0), f"aim at sm_{self.architecture}")
