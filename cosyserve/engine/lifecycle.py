"""What an engine holds on its device, and every change to that: load, release, pause, scramble and update.

Caches and graphs belong to a loop, and graphs point into both the caches and the weights. So every change drains the
loop and drops it, and a new one is built once the weights are there and sound. Nothing derived can go stale.
"""

import contextlib
import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch

from cosyserve.engine.assembly import assemble_loop, choose_limits, load_lm, load_networks
from cosyserve.engine.audition import audition
from cosyserve.engine.heads import HeadFinder
from cosyserve.engine.process import HomeProcess
from cosyserve.engine.worker import PromptWarmer, Worker
from cosyserve.errors import (
    CheckpointError,
    ConfigurationError,
    EngineClosedError,
    EngineUnavailableError,
    InvalidRequestError,
)
from cosyserve.frontend.frontend import Frontend
from cosyserve.models.checkpoint import Checkpoint, lm_alone
from cosyserve.models.config import Heads
from cosyserve.options import EngineOptions
from cosyserve.runner.graphs import CaptureError
from cosyserve.runner.networks import Networks, checksums, compare, not_finite, overall_checksum, scramble
from cosyserve.runner.platforms import choose_platform
from cosyserve.scheduler.plans import Limits
from cosyserve.scheduler.stats import Counters
from cosyserve.threads import on_passing_thread

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

FIRST_VERSION = "default"  # as SGLang calls it


@dataclass(frozen=True)
class Weights:
    """A model's weights, and all that goes with them."""

    frontend: Frontend
    checkpoint: Checkpoint  # the front end's, unless an update has brought the LM alone
    stamps: list[tuple[int, int] | None]
    networks: Networks | None  # None while they are released
    finder: HeadFinder
    version: str = FIRST_VERSION
    scrambled: frozenset[str] = frozenset()  # the tensors' names


def why_unavailable(released: Set[str], scrambled: bool, paused: bool) -> str:
    """Empty where nothing keeps an engine from speaking."""
    if released:
        return f"The engine's memory is released ({', '.join(sorted(released))}). It speaks again once that is resumed."
    if scrambled:
        return "The weights are scrambled. The engine speaks again after an update."
    return "Generation is paused. The engine speaks again once it is told to continue." if paused else ""


def _on_device(method: Callable[Concatenate["Lifecycle", P], T]) -> Callable[Concatenate["Lifecycle", P], T]:
    """Runs it on a passing thread, and names the remedy if memory runs out."""

    @functools.wraps(method)
    def run(self: "Lifecycle", /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.home.check()
        try:
            return on_passing_thread(lambda: method(self, *args, **kwargs))
        except torch.OutOfMemoryError as error:
            remedy = "Free some, or set --cache-gb lower"
            raise ConfigurationError(f"{self.platform.device} ran out of memory. {remedy}. ({error})") from error

    return run


class Lifecycle:
    """Owns the weights and the worker, and replaces them. Changes take turns."""

    def __init__(self, options: EngineOptions) -> None:
        self._options, self._counters, self._lock = options, Counters(), threading.RLock()
        self.home = HomeProcess()
        self._released: set[str] = set()
        self.paused = False
        self.changing = False  # from the start of a drain until what it was for is done
        self._warmer: PromptWarmer | None = None
        self.snapshot: dict[str, str] | None = None  # the checksums that "compare" compares with
        self.platform = choose_platform(options.device, options.dtype, options.eager, options.fuse)
        frontend = Frontend.open(options.model, options)
        logger.info("Loading %s. %s", options.model, frontend.checkpoint.config.notice)
        # The limits are kept for good: the cut of a text into segments, and so its sound, depends on the caches' size.
        self.weights, self.limits, self.worker = self._first_load(frontend)
        self._place_enrolment()

    @_on_device
    def _first_load(self, frontend: Frontend) -> tuple[Weights, Limits, Worker]:
        checkpoint, stamps = frontend.checkpoint, frontend.checkpoint.stamps()
        networks = load_networks(checkpoint, self.platform, self._options)
        limits = choose_limits(networks, self.platform, self._options.cache_gb)
        weights = Weights(frontend, checkpoint, stamps, networks, HeadFinder(checkpoint, stamps[0]))
        return weights, limits, self._start(weights, limits)

    @property
    def frontend(self) -> Frontend:
        return self.weights.frontend

    def heads(self) -> Heads:
        """Those that word times come from. The first call may have to find them."""
        worker = self.worker  # first: one that is older than the weights refuses to speak
        weights = self.weights
        return weights.finder.heads(weights.frontend, worker)

    @_on_device
    def release(self, tags: Set[str]) -> None:
        with self._turn():
            if tags:
                self._drain(why_unavailable(self._released | tags, False, False))
                self._released |= tags
                if "weights" in tags:
                    self.weights = replace(self.weights, networks=None)
                self._settle()

    @_on_device
    def resume(self, tags: Set[str]) -> None:
        with self._turn():
            if "weights" in tags & self._released:
                self._reload()
            self._released -= tags
            self._settle()

    @_on_device
    def pause(self, abort: bool) -> None:
        with self._turn():
            self._drain(why_unavailable(self._released, False, True), abort)
            self.paused = True
            self._settle()

    @_on_device
    def unpause(self) -> None:
        with self._turn():
            self.changing, self.paused = self.paused, False
            self._settle()

    @_on_device
    def label(self, version: str) -> None:
        with self._turn():
            self.weights, self.worker.version = replace(self.weights, version=version), version

    @_on_device
    def check_weights(self, action: str, skip: Collection[str] = ()) -> dict[str, Any]:
        with self._turn():
            if (networks := self.weights.networks) is None:
                raise EngineUnavailableError("The weights are released, so they can't be checked. Resume them first.")
            if action == "compare" and self.snapshot is None:
                raise InvalidRequestError("There is no snapshot to compare with. Take one first.", "action")
            if not (names := {name for name, _ in networks.tensors(skip)}):
                raise InvalidRequestError("skip_tensor_list leaves no tensor.", "skip_tensor_list")
            if action == "reset_tensors":
                self._drain(why_unavailable(self._released, True, False))
                self.weights = replace(self.weights, scrambled=self.weights.scrambled | names)
                scramble(networks, names)
                self._settle()
            sums = checksums(networks, () if action == "snapshot" else skip)
            if action == "snapshot":
                self.snapshot = sums
            elif action == "compare":
                compare(sums, self.snapshot or {})
            return {"checksum": overall_checksum(sums), "tensors": dict(sums)}

    @_on_device
    def update(self, model: str | os.PathLike[str], version: str) -> None:
        with self._turn():
            self._commit(self._stage(model, version))

    # An update in two halves, for a caller that lets no other change come between them.

    @_on_device
    def stage_update(self, model: str | os.PathLike[str], version: str) -> Weights:
        with self._turn():
            return self._stage(model, version)

    @_on_device
    def commit_update(self, new: Weights) -> None:
        with self._turn():
            self._commit(new)

    @_on_device
    def audition(self) -> None:
        """Tries the present weights as an update's are tried, on an engine that isn't serving yet."""
        assert self.weights.networks
        audition(self.frontend, self.weights.networks, self.platform, self.weights.checkpoint.folder, voiced=True)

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
            self.weights = replace(self.weights, networks=None)
        self.platform.release_memory()
        if self._warmer:
            self._warmer.join()
        self.frontend.voices.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            self._check_open()
            try:
                yield
            finally:
                self.changing = False

    def _check_open(self) -> None:
        if self.worker.stopped:
            raise EngineClosedError(self.worker.stopped)

    def _drain(self, reason: str, abort: bool = False) -> None:
        self.changing = True
        self.worker.drain(reason, self._options.drain_timeout or math.inf, abort)
        self._check_open()

    def _settle(self) -> None:
        """Frees what was dropped, and speaks again if nothing stands in the way."""
        self.platform.release_memory()
        if reason := why_unavailable(self._released, bool(self.weights.scrambled), self.paused):
            self.worker.refusal = reason
        elif self.worker.refusal and self.weights.networks and not self.worker.stopped:
            with self._capturing():
                self.worker = self._start(self.weights, self.limits)
            self.warm_prompts(self.frontend.voices.likeliest())
        self._place_enrolment()

    def _start(self, weights: Weights, limits: Limits) -> Worker:
        assert weights.networks
        loop = assemble_loop(weights.checkpoint.config, weights.networks, self.platform, limits, self._counters)
        return Worker(loop, self._options.step_timeout, weights.version)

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

    def _stage(self, model: str | os.PathLike[str], version: str) -> Weights:
        """Reads and checks weights beside the present ones, which go on speaking."""
        old = self.weights
        if lm_file := lm_alone(model):
            logger.info("%s holds the LM alone, so the other networks stay.", model)
            sound = all(name.startswith("lm.") for name in old.scrambled)
            checkpoint = replace(old.checkpoint, lm_file=str(lm_file))
            return self._load(old.frontend, checkpoint, version, old.networks if sound else None)
        frontend = Frontend.open(model, self._options)
        try:
            return self._load(frontend, frontend.checkpoint, version)
        except Exception:
            frontend.voices.close()
            raise

    def _commit(self, new: Weights) -> None:
        """If the new weights can't be started, the old ones come back."""
        self._drain("The weights are being updated. Try again shortly.")
        old, self.weights = self.weights, replace(new, networks=None) if "weights" in self._released else new
        try:
            self._settle()
        except Exception:
            self.weights = old
            self._settle()
            raise
        if old.frontend is not new.frontend:
            old.frontend.voices.close()

    def _load(self, frontend: Frontend, checkpoint: Checkpoint, version: str, kept: Networks | None = None) -> Weights:
        """With `kept`, only the LM is read."""
        origin = checkpoint.source(checkpoint.lm_file) if kept else checkpoint.folder
        for name in ("lm", "flow", "vocoder"):
            if getattr(checkpoint.config, name) != getattr(self.weights.checkpoint.config, name):
                raise CheckpointError(
                    f"The {name} in {origin} has other sizes or settings than the loaded one. "
                    "An update changes only weights; restart to change the model."
                )
        before = checkpoint.stamps()
        with self._capturing():  # a back end is timed in graphs
            if kept:
                networks = replace(kept, lm=load_lm(checkpoint, self.platform))
            else:
                networks = load_networks(checkpoint, self.platform, self._options)
        read = slice(1 if kept else None)
        if any(now not in (None, then) for then, now in zip(before[read], checkpoint.stamps(), strict=False)):
            raise CheckpointError(f"{origin} changed while it was being read. Try again once it is whole.")
        if broken := not_finite(networks):
            raise CheckpointError(f"The weights in {origin} hold NaN or infinity: {', '.join(broken[:8])}.")
        if checkpoint is not self.weights.checkpoint or before != self.weights.stamps:  # or they have spoken before
            audition(frontend, networks, self.platform, origin, voiced=not kept)  # kept networks are in use
        stamps = before[:1] + self.weights.stamps[1:] if kept else before
        return Weights(frontend, checkpoint, stamps, networks, HeadFinder(checkpoint, stamps[0]), version)

    def _reload(self) -> None:
        old = self.weights
        new = self._load(old.frontend, old.checkpoint, old.version)
        if new.stamps != old.stamps:
            new = replace(new, version=f"{old.version}+changed")
            logger.warning("The files changed during the release, so these are new weights: %r.", new.version)
        assert new.networks
        scramble(new.networks, old.scrambled)  # only an update may undo that, or a later `compare` would prove nothing
        self.weights = replace(new, scrambled=old.scrambled)
