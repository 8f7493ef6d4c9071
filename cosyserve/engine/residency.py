"""What an engine holds on its device, and the changes to that: release, resume, scramble and update.

Caches and graphs belong to a loop, and graphs point into both the caches and the weights. So every change drains the
loop and drops it, and a new one is built once the weights are there and sound. Nothing derived can go stale.
"""

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cosyserve.engine import weights
from cosyserve.engine.build import assemble_loop, choose_limits, load_networks
from cosyserve.engine.settings import Settings
from cosyserve.engine.tags import check_action, check_tags, why_unavailable
from cosyserve.engine.weights import Networks
from cosyserve.engine.worker import Worker
from cosyserve.errors import CheckpointError, EngineClosedError, EngineUnavailableError, InvalidRequestError
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.runner.graphs import CaptureError
from cosyserve.runner.platforms import Platform
from cosyserve.scheduler.stats import Counters

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    checkpoint: Checkpoint
    networks: Networks
    stamps: list[tuple[int, int]]


def _stamps(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(checkpoint.folder.glob("*.pt"))]


class Residency:
    """Call it on passing threads. Changes take turns."""

    def __init__(self, checkpoint: Checkpoint, platform: Platform, settings: Settings) -> None:
        self.checkpoint, self._platform, self._settings = checkpoint, platform, settings
        self.counters = Counters()
        self.snapshot: dict[str, str] | None = None
        self._released: set[str] = set()
        self._scrambled = False
        self._lock = threading.RLock()
        self._stamps = _stamps(checkpoint)
        self._networks: Networks | None = load_networks(checkpoint, platform, settings)
        # Kept for good: the cut of a text into segments, and so its sound, depends on the caches' size.
        self.limits = choose_limits(self._networks, platform, settings.cache_gb)
        self.worker = self._start(self._networks)

    def _start(self, networks: Networks) -> Worker:
        loop = assemble_loop(self.checkpoint.config, networks, self._platform, self.limits, self.counters)
        return Worker(loop, self._settings.max_queue, self._settings.step_timeout)

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        """After a failed capture, no graph of this process can be trusted."""
        try:
            yield
        except CaptureError as error:
            self.worker.close(f"The engine has stopped. {error}")
            raise

    def _check_open(self) -> None:
        if self.worker.stopped:
            raise EngineClosedError(self.worker.stopped)

    def _retire(self, reason: str) -> None:
        self.worker.retire(reason, self._settings.drain_timeout)
        self._check_open()

    def _settle(self) -> None:
        """Frees what was dropped, and speaks again if nothing stands in the way."""
        self._platform.release_memory()
        if reason := why_unavailable(self._released, self._scrambled):
            self.worker.refusal = reason
        elif self.worker.refusal and self._networks and not self.worker.stopped:
            with self._capturing():
                self.worker = self._start(self._networks)

    def release(self, tags: Iterable[str] | None) -> None:
        chosen = check_tags(tags)
        with self._lock:
            self._check_open()
            if chosen:
                self._retire(why_unavailable(self._released | chosen, self._scrambled))
                self._released |= chosen
                if "weights" in chosen:
                    self._networks = None
                self._settle()

    def resume(self, tags: Iterable[str] | None) -> None:
        chosen = check_tags(tags)
        with self._lock:
            self._check_open()
            if "weights" in chosen & self._released:
                self._reload()
            self._released -= chosen
            self._settle()

    def _reload(self) -> None:
        loaded = self.load(self.checkpoint)
        if loaded.stamps != self._stamps:
            logger.warning(
                "The files in %s changed during the release, so these are new weights.", self.checkpoint.folder
            )
        if self._scrambled:  # only an update may undo that, or a later `compare` would prove nothing
            weights.scramble(loaded.networks)
        self._networks, self._stamps = loaded.networks, loaded.stamps

    def check(self, action: str) -> dict[str, Any]:
        check_action(action)
        with self._lock:
            self._check_open()
            if self._networks is None:
                raise EngineUnavailableError("The weights are released, so they can't be checked. Resume them first.")
            if action == "compare" and self.snapshot is None:
                raise InvalidRequestError("There is no snapshot to compare with. Take one first.", "action")
            if action == "reset_tensors":
                self._retire(why_unavailable(self._released, True))
                self._scrambled = True
                weights.scramble(self._networks)
                self._settle()
            sums = weights.checksums(self._networks)
            if action == "snapshot":
                self.snapshot = sums
            elif action == "compare":
                weights.compare(sums, self.snapshot or {})
            return {"checksum": weights.overall_checksum(sums), "tensors": dict(sums)}

    def load(self, checkpoint: Checkpoint) -> Loaded:
        """Reads and checks weights beside the present ones, which go on speaking."""
        self._check_open()
        for name in ("lm", "flow", "vocoder"):
            if getattr(checkpoint.config, name) != getattr(self.checkpoint.config, name):
                raise CheckpointError(
                    f"The {name} in {checkpoint.folder} has other sizes or settings than the loaded one. "
                    "An update changes only weights; restart to change the model."
                )
        with self._capturing():  # a back end is timed in graphs
            stamps, networks = _stamps(checkpoint), load_networks(checkpoint, self._platform, self._settings)
        if broken := weights.not_finite(networks):
            raise CheckpointError(f"The weights in {checkpoint.folder} hold NaN or infinity: {', '.join(broken[:8])}.")
        return Loaded(checkpoint, networks, stamps)

    def update(self, loaded: Loaded) -> None:
        """If the new weights can't be started, the old ones come back."""
        with self._lock:
            self._retire("The weights are being updated. Try again shortly.")
            before = self.checkpoint, self._networks, self._stamps, self._scrambled
            self.checkpoint, self._stamps, self._scrambled = loaded.checkpoint, loaded.stamps, False
            self._networks = None if "weights" in self._released else loaded.networks
            try:
                self._settle()
            except Exception:
                self.checkpoint, self._networks, self._stamps, self._scrambled = before
                self._settle()
                raise

    def close(self) -> None:
        self.worker.close()  # which ends a drain that holds the lock
        with self._lock:
            self.worker.close()
            self._networks = None
        self._platform.release_memory()
