"""Trials' verdicts on disk. They can be made again, so one that is stale or damaged is replaced."""

import contextlib
import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from cosyserve.files import replacing
from cosyserve.runner.eviction import least_used, mark_used
from cosyserve.runner.kernels.native.build import fingerprint
from cosyserve.runner.kernels.native.layers import Bits
from cosyserve.runner.kernels.native.trial import Verdict

logger = logging.getLogger(__name__)

FORMAT = 1  # of the file, and of the probes and limits that led to it
MAX_FILES = 256  # each folder of weights adds two
_UNREADABLE = OSError, ValueError, LookupError, TypeError, AttributeError
_WORDS = {Bits.W8_X8: "in 8 bits", Bits.W8_X16: "with 8-bit weights and 16-bit inputs", Bits.W16_X16: "in 16 bits"}


class Record:
    """Of one network in one file. Make it before reading the weights, so that a change meanwhile makes it stale."""

    def __init__(self, folder: Path, network: str, source: Path, config: object) -> None:
        self._network, self._source = network, source.resolve()
        self._path = folder / f"{hashlib.sha256(ascii((self._source, config)).encode()).hexdigest()[:32]}.json"
        self._stamp: list[object] = [FORMAT, fingerprint()]
        with contextlib.suppress(OSError):  # reading the weights will say what is wrong with their file
            stat = source.stat()
            self._stamp += [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]

    def read(self, layers: Collection[str]) -> Verdict | None:
        with contextlib.suppress(*_UNREADABLE):
            kept = json.loads(self._path.read_bytes())
            if kept["stamp"] == self._stamp:
                bits = {name: Bits[kept["bits"][name]] for name in layers}
                self._report(verdict := Verdict(bits, kept["error"], kept["limit"]))
                mark_used(self._path)
                return verdict
        logger.info("Comparing the %s in 8 bits with float32. The verdict is kept for later starts.", self._network)
        return None

    def write(self, verdict: Verdict) -> None:
        line, bits = self._report(verdict), {name: own.name for name, own in verdict.bits.items()}
        if math.isfinite(verdict.error):
            kept = {"stamp": self._stamp, "source": str(self._source), "line": line, "bits": bits}
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(self._path) as file:
                    file.write(json.dumps(kept | {"error": verdict.error, "limit": verdict.limit}).encode())
            except OSError as error:
                logger.warning("That can't be cached, so it is done at each start. Set XDG_CACHE_HOME. (%s)", error)
            else:
                self._evict()

    def _evict(self) -> None:
        """With the drafts that killed processes left."""
        try:
            for path in least_used(self._path.parent.iterdir(), MAX_FILES, lambda _: 1):
                path.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("Old verdicts can't be evicted, so their folder may keep growing: %s", error)

    def _report(self, verdict: Verdict) -> str:
        counts = ", ".join(f"{count} {_WORDS[bits]}" for bits, count in sorted(Counter(verdict.bits.values()).items()))
        line = f"The {self._network} is {verdict.error:.2g} from float32 (limit {verdict.limit:.2g}). Layers: {counts}."
        if verdict.error <= verdict.limit:
            logger.info("%s", line)
        else:
            logger.warning("%s Check the weights, or use --dtype float32.", line)
        return line


def latest(folder: Path, count: int = 4) -> list[str]:
    """The verdicts that were used last, in words."""
    found = []
    for path in folder.glob("*.json"):
        with contextlib.suppress(*_UNREADABLE):
            kept = json.loads(path.read_bytes())
            found.append((path.stat().st_mtime_ns, f"{kept['source']}: {kept['line']}"))
    return [line for _, line in sorted(found)[-count:]]
