"""What an engine holds on its device, and every change to that: load, release, resume, scramble and update.

Caches and graphs belong to a loop, and graphs point into both the caches and the weights. So every change drains the
loop and drops it, and a new one is built once the weights are there and sound. Nothing derived can go stale.
"""

import contextlib
import functools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch

from cosyserve.engine.loop import Loop
from cosyserve.engine.worker import PromptWarmer, Worker
from cosyserve.errors import (
    CheckpointError,
    ConfigurationError,
    EngineClosedError,
    EngineUnavailableError,
    InvalidRequestError,
)
from cosyserve.frontend.frontend import Frontend
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import ModelConfig
from cosyserve.options import EngineOptions
from cosyserve.runner.backends.choose import Choice, choose, start
from cosyserve.runner.flow import FlowRunner, FlowSolver
from cosyserve.runner.flow_pages import page_bytes
from cosyserve.runner.graphs import CaptureError
from cosyserve.runner.linear import pack_linears
from cosyserve.runner.lm import LmRunner, block_bytes
from cosyserve.runner.lm_attention import BLOCK_SIZE
from cosyserve.runner.native_loader import NativeLoader
from cosyserve.runner.networks import Networks, checksums, compare, not_finite, overall_checksum, scramble
from cosyserve.runner.platforms import Platform, choose_platform
from cosyserve.runner.vocoder import VocoderRunner
from cosyserve.runner.wave import WaveRunner
from cosyserve.scheduler.plans import Limits
from cosyserve.scheduler.scheduler import Scheduler
from cosyserve.scheduler.stats import Counters
from cosyserve.threads import on_passing_thread
from cosyserve.voices.folders import cache_folder

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

MIN_FLOW_PAGES = 8  # a voice and a short sentence
MIN_LM_BLOCKS = 32
GRAPH_BYTES = 2e9  # left free on a GPU for the steps' own tensors


@dataclass(frozen=True)
class Update:
    """New weights that have passed their checks."""

    frontend: Frontend
    networks: Networks
    stamps: list[tuple[int, int]]


def why_unavailable(released: Set[str], scrambled: bool) -> str:
    """Empty where nothing keeps an engine from speaking."""
    if released:
        return f"The engine's memory is released ({', '.join(sorted(released))}). It speaks again once that is resumed."
    return "The weights are scrambled. The engine speaks again after an update." if scrambled else ""


def _on_device(method: Callable[Concatenate["Lifecycle", P], T]) -> Callable[Concatenate["Lifecycle", P], T]:
    """Runs it on a passing thread, and names the remedy if memory runs out."""

    @functools.wraps(method)
    def run(self: "Lifecycle", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return on_passing_thread(lambda: method(self, *args, **kwargs))
        except torch.OutOfMemoryError as error:
            remedy = "Free some, or set --cache-gb lower"
            raise ConfigurationError(f"{self.platform.device} ran out of memory. {remedy}. ({error})") from error

    return run


class Lifecycle:
    """Owns the front end, the networks and the worker, and replaces them. Changes take turns."""

    def __init__(self, options: EngineOptions) -> None:
        self._options, self._counters, self._lock = options, Counters(), threading.RLock()
        self._released: set[str] = set()
        self._scrambled = False
        self._warmer: PromptWarmer | None = None
        self.snapshot: dict[str, str] | None = None  # the checksums that "compare" compares with
        self.platform = choose_platform(options.device, options.dtype, options.eager, options.fuse)
        self.frontend = Frontend.open(options.model, options.voice_aliases, options.trim_prompt)
        logger.info("Loading %s. %s", options.model, self.frontend.checkpoint.config.notice)
        self._stamps = _stamps(self.frontend.checkpoint)
        self._networks: Networks | None
        # The limits are kept for good: the cut of a text into segments, and so its sound, depends on the caches' size.
        self._networks, self.limits, self.worker = self._first_load()
        self._place_enrolment()

    @_on_device
    def _first_load(self) -> tuple[Networks, Limits, Worker]:
        networks = load_networks(self.frontend.checkpoint, self.platform, self._options)
        limits = choose_limits(networks, self.platform, self._options.cache_gb)
        return networks, limits, self._start(networks, limits)

    @_on_device
    def release(self, tags: Set[str]) -> None:
        with self._lock:
            self._check_open()
            if tags:
                self._drain(why_unavailable(self._released | tags, self._scrambled))
                self._released |= tags
                if "weights" in tags:
                    self._networks = None
                self._settle()

    @_on_device
    def resume(self, tags: Set[str]) -> None:
        with self._lock:
            self._check_open()
            if "weights" in tags & self._released:
                self._reload()
            self._released -= tags
            self._settle()

    @_on_device
    def check_weights(self, action: str) -> dict[str, Any]:
        with self._lock:
            self._check_open()
            if self._networks is None:
                raise EngineUnavailableError("The weights are released, so they can't be checked. Resume them first.")
            if action == "compare" and self.snapshot is None:
                raise InvalidRequestError("There is no snapshot to compare with. Take one first.", "action")
            if action == "reset_tensors":
                self._drain(why_unavailable(self._released, True))
                self._scrambled = True
                scramble(self._networks)
                self._settle()
            sums = checksums(self._networks)
            if action == "snapshot":
                self.snapshot = sums
            elif action == "compare":
                compare(sums, self.snapshot or {})
            return {"checksum": overall_checksum(sums), "tensors": dict(sums)}

    @_on_device
    def stage_update(self, model: str | os.PathLike[str]) -> Update:
        """Reads and checks weights beside the present ones, which go on speaking."""
        return self._load(Frontend.open(model, self._options.voice_aliases, self._options.trim_prompt))

    @_on_device
    def commit_update(self, update: Update) -> None:
        """If the new weights can't be started, the old ones come back."""
        with self._lock:
            self._drain("The weights are being updated. Try again shortly.")
            old, before = self.frontend, (self._networks, self._stamps, self._scrambled)
            self.frontend, self._stamps, self._scrambled = update.frontend, update.stamps, False
            self._networks = None if "weights" in self._released else update.networks
            try:
                self._settle()
            except Exception:
                self.frontend, (self._networks, self._stamps, self._scrambled) = old, before
                self._settle()
                raise
            old.voices.close()

    def keep_prompts_warm(self) -> None:
        """From now on, voices' prompts are solved while no request has work, and again on each new loop."""
        with self._lock:
            if self._warmer is None:
                self._warmer = PromptWarmer()
                self.warm_prompts(self.frontend.voices.likeliest())

    def warm_prompts(self, voices: Iterable[str]) -> None:
        if self._warmer:
            self._warmer.add(self.worker, self.frontend, voices)

    def close(self) -> None:
        """Stops the loop, and gives the weights' and the caches' memory back."""
        self.worker.close()  # which ends a drain that holds the lock
        with self._lock:
            self.worker.close()
            self._networks = None
        self.platform.release_memory()
        if self._warmer:
            self._warmer.join()
        self.frontend.voices.close()

    def _check_open(self) -> None:
        if self.worker.stopped:
            raise EngineClosedError(self.worker.stopped)

    def _drain(self, reason: str) -> None:
        self.worker.drain(reason, self._options.drain_timeout or math.inf)
        self._check_open()

    def _settle(self) -> None:
        """Frees what was dropped, and speaks again if nothing stands in the way."""
        self.platform.release_memory()
        if reason := why_unavailable(self._released, self._scrambled):
            self.worker.refusal = reason
        elif self.worker.refusal and self._networks and not self.worker.stopped:
            with self._capturing():
                self.worker = self._start(self._networks, self.limits)
            self.warm_prompts(self.frontend.voices.likeliest())
        self._place_enrolment()

    def _start(self, networks: Networks, limits: Limits) -> Worker:
        loop = assemble_loop(self.frontend.checkpoint.config, networks, self.platform, limits, self._counters)
        return Worker(loop, self._options.step_timeout)

    def _place_enrolment(self) -> None:
        """It may use the device only while the engine does."""
        self.frontend.voices.enrol_on(None if self.worker.refusal else self.platform.device, self.platform.capture_lock)

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        """After a failed capture, no graph of this process can be trusted."""
        try:
            yield
        except CaptureError as error:
            self.worker.close(f"The engine has stopped. {error}")
            raise

    def _load(self, frontend: Frontend) -> Update:
        self._check_open()
        checkpoint = frontend.checkpoint
        for name in ("lm", "flow", "vocoder"):
            if getattr(checkpoint.config, name) != getattr(self.frontend.checkpoint.config, name):
                raise CheckpointError(
                    f"The {name} in {checkpoint.folder} has other sizes or settings than the loaded one. "
                    "An update changes only weights; restart to change the model."
                )
        with self._capturing():  # a back end is timed in graphs
            stamps, networks = _stamps(checkpoint), load_networks(checkpoint, self.platform, self._options)
        if broken := not_finite(networks):
            raise CheckpointError(f"The weights in {checkpoint.folder} hold NaN or infinity: {', '.join(broken[:8])}.")
        return Update(frontend, networks, stamps)

    def _reload(self) -> None:
        loaded, folder = self._load(self.frontend), self.frontend.checkpoint.folder
        if loaded.stamps != self._stamps:
            logger.warning("The files in %s changed during the release, so these are new weights.", folder)
        if self._scrambled:  # only an update may undo that, or a later `compare` would prove nothing
            scramble(loaded.networks)
        self._networks, self._stamps = loaded.networks, loaded.stamps


def _stamps(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(checkpoint.folder.glob("*.pt"))]


def plan_folder() -> Path:
    """Where TensorRT's plans and ONNX Runtime's graphs are kept."""
    return Path(os.environ.get("COSYSERVE_PLAN_DIR") or cache_folder() / "plans").expanduser()


def trial_folder() -> Path:
    """Where the verdicts on 8-bit weights are kept."""
    return cache_folder() / "trials"


def choose_backends(options: EngineOptions, platform: Platform) -> tuple[Choice, Choice]:
    """What the vocoder and the flow will be tried on, without loading anything."""
    return choose("vocoder", options.vocoder_backend, platform), choose("flow", options.flow_backend, platform)


def choose_limits(networks: Networks, platform: Platform, cache_gb: float | None) -> Limits:
    """A CPU commits most of a cache's memory only as it is used."""
    slots, wave_batch = (96, 32) if platform.is_gpu else (16, 8)
    free = platform.free_memory()
    budget = min(0.8 * free, free - GRAPH_BYTES) if platform.is_gpu else 0.6 * free
    if cache_gb is not None:
        budget = cache_gb * 1e9
        if budget > free:
            raise ConfigurationError(
                f"--cache-gb is {cache_gb:g}, and only {free / 1e9:.1f} GB is free for the caches."
            )
    block, page = (
        block_bytes(networks.lm.config, platform.dtype),
        page_bytes(networks.solver.config, platform.page_dtype, networks.int8_pages),
    )
    blocks = min(slots * 32, max(MIN_LM_BLOCKS, int(budget / 20 / block)))
    pages = min(slots * 32, int((budget - blocks * block) / page) - 1)  # one is the runner's scratch
    if pages < MIN_FLOW_PAGES:
        needed = (MIN_LM_BLOCKS * block + (MIN_FLOW_PAGES + 1) * page) * 1.06
        raise ConfigurationError(
            f"The caches need at least {needed / 1e9:.2g} GB, and have {max(0, budget) / 1e9:.2g} GB. "
            "Free some memory, or set --cache-gb higher."
        )
    return Limits(slots, blocks, BLOCK_SIZE, 512, pages, wave_batch, paced=True)


@torch.inference_mode()
def load_networks(checkpoint: Checkpoint, platform: Platform, options: EngineOptions) -> Networks:
    config, device = checkpoint.config, platform.device
    config = replace(config, flow=replace(config.flow, steps=options.flow_steps or config.flow.steps))
    checkpoint = replace(checkpoint, config=config)
    for_vocoder, for_flow = choose_backends(options, platform)
    # Smallest first, so that a bad file is reported before gigabytes are read.
    for_vocoder, binding = start(for_vocoder, checkpoint, platform, plan_folder())
    hift = checkpoint.load_vocoder(device, platform.pitch_dtype)
    vocoder = VocoderRunner(hift, platform, binding)
    for_flow, binding = start(for_flow, checkpoint, platform, plan_folder())
    native = NativeLoader(platform, trial_folder()) if platform.native else None
    flow = native.load_flow(checkpoint) if native else checkpoint.load_flow(device, platform.dtype)
    solver = FlowSolver(flow, platform, options.guided_steps, options.guidance_every)
    del flow  # and with it the modulator, nearly half of the weights
    platform.release_memory()
    lm = native.load_lm(checkpoint) if native else checkpoint.load_lm(device, platform.dtype)
    pack_linears(lm.layers, platform)
    return Networks(lm, solver, binding, vocoder, (for_vocoder, for_flow), options.flow_cache == "int8")


def assemble_loop(
    config: ModelConfig, networks: Networks, platform: Platform, limits: Limits, counters: Counters
) -> Loop:
    """Allocates the caches and captures the graphs."""
    with torch.inference_mode():
        lm = LmRunner(networks.lm, platform, limits.lm_slots, limits.lm_blocks, limits.step_tokens)
        flow = FlowRunner(
            networks.solver, platform, limits.flow_pages, limits.wave_batch, networks.flow_binding, networks.int8_pages
        )
        wave = WaveRunner(flow, networks.vocoder.with_new_graphs(), platform, networks.backends)
    logger.info("Running on %s. The flow's cache holds %d seconds of audio.", platform.describe(), limits.flow_pages)
    platform.wait()  # the lanes don't wait for the stream that loaded the weights
    if platform.graph_type:
        lm.warm_up()
        wave.warm_up()
        steppers = lm.stepper, flow.stepper, wave.vocoder.stepper
        logger.info("Captured. %s.", "; ".join(stepper.describe() for stepper in steppers))
    return Loop(config, Scheduler(limits, time.monotonic, counters), lm, wave, platform)
