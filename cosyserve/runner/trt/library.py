"""Either flavour of TensorRT, and its way of failing: None or False, with the reason in a log."""

import collections
import importlib
import importlib.util
import logging
from typing import Any, TypeVar

from cosyserve.runner.backends.errors import BackendError

logger = logging.getLogger(__name__)

STANDARD, RTX = "tensorrt", "tensorrt_rtx"
INSTALL = "pip install '.[tensorrt]' or '.[tensorrt-rtx]' in cosyserve's folder"
T = TypeVar("T")


def installed() -> list[str]:
    """The preferred one first."""
    return [flavour for flavour in (STANDARD, RTX) if importlib.util.find_spec(flavour)]


class Library:
    def __init__(self, flavour: str) -> None:
        self.flavour = flavour
        try:
            self.api: Any = importlib.import_module(flavour)
            self.version: str = self.api.__version__
        except Exception as error:  # a missing shared library, most often
            raise BackendError(f"{flavour} can't be imported ({error}). To mend it: {INSTALL}.") from error
        if flavour == STANDARD and int(self.version.split(".")[0]) < 10:
            raise BackendError(f"TensorRT {self.version} is too old; 10 or 11 is needed: {INSTALL}.")
        self.log = _log_of(self.api)

    def __str__(self) -> str:
        return f"{self.flavour.replace('_', '-')} {self.version}"

    def check(self, result: T | None, action: str) -> T:
        if result is None or result is False:
            reasons = " ".join(self.log.errors) or "It gave no reason."
            self.log.errors.clear()
            raise BackendError(f"{self} couldn't {action}. {reasons}")
        return result


def _log_of(api: Any) -> Any:
    """TensorRT keeps the first logger that a process gives it, so that one is kept with its module for good."""

    class Log(api.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            api.ILogger.__init__(self)
            self.errors: collections.deque[str] = collections.deque(maxlen=3)

        def log(self, severity: Any, message: str) -> None:
            logger.debug("TensorRT: %s", message)
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                self.errors.append(" ".join(message.split()))

    return vars(api).setdefault("_cosyserve_log", Log())
