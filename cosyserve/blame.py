"""What is ruled out before a user's file is called damaged.

An error's type can't tell, since damage fails in whichever way it leads to. Reading a known good file can.
"""

import contextlib
import importlib.metadata
import re
from collections.abc import Callable

from cosyserve.errors import ConfigurationError

# As the system, torch and ONNX Runtime word it.
_SHORTAGE = r"allocate memory|not enough memory|bad_alloc|bad allocation|unable to mmap|Too many open files"


def rule_out_shortage(error: Exception, what: object) -> None:
    if isinstance(error, MemoryError) or re.search(_SHORTAGE, str(error)):
        raise ConfigurationError(
            f"This machine has too little memory, or too few open files, to read {what}. ({error!r})"
        ) from error


def rule_out_library(read_sound_file: Callable[[], object], *packages: str) -> None:
    """`read_sound_file` does what has just failed, with a file of our own."""
    try:
        read_sound_file()
    except Exception as error:
        raise ConfigurationError(
            f"The installation is at fault, not your file: cosyserve's own sample fails too, under "
            f"{' and '.join(map(_release, packages))} ({type(error).__name__}: {error}). "
            f"Reinstall cosyserve, or try another release of {' or '.join(packages)}."
        ) from error


def _release(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return f"{package} {importlib.metadata.version(package)}"
    return package
