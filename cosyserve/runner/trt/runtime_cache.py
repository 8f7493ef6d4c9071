"""TensorRT for RTX compiles a plan's kernels on the GPU that loads it. This keeps them for the next start."""

import hashlib
import logging
import sys
from pathlib import Path
from typing import Any

import torch

from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.driver import driver_version
from cosyserve.runner.trt.library import Library

logger = logging.getLogger(__name__)


def cache_entry(folder: Path, name: str, plan: bytes, library: Library, device: torch.device) -> Entry:
    """Unlike a plan, a cache holds for one model of GPU, and not for an older driver."""
    machine = torch.cuda.get_device_name(device), driver_version(), sys.platform
    return Entry(folder, name, ".kernels", (hashlib.sha256(plan).hexdigest(), library.version, *machine))


class RuntimeCache:
    def __init__(self, library: Library, config: Any, entry: Entry) -> None:
        """Every context that is made with `config` then shares it."""
        self._library, self._entry, self._failed = library, entry, False
        self._cache = library.check(config.create_runtime_cache(), "create a runtime cache")
        self._stored = entry.read(self._take)
        library.check(config.set_runtime_cache(self._cache), "use a runtime cache")

    def _take(self, data: bytes) -> bytes:
        self._library.check(self._cache.deserialize(data), "read it")
        return hashlib.sha256(data).digest()

    def save(self) -> None:
        """If it has changed. The first failure is a warning, and the last try."""
        if self._failed:
            return
        try:
            data = bytes(self._library.check(self._cache.serialize(), "hand them over"))
            if (digest := hashlib.sha256(data).digest()) != self._stored and self._entry.write(data):
                self._stored = digest
        except (BackendError, OSError) as error:
            self._failed = True
            logger.warning(
                "The %s's kernels can't be kept in %s (%s), so they are compiled at each start.",
                *(self._entry.name, self._entry.folder, str(error)),
            )
