"""What is ruled out before a user's file is called damaged.

An error's type can't tell, since damage fails in whichever way it leads to. Reading a known good file can.
"""

import contextlib
import errno
import importlib.metadata
import re
from collections.abc import Callable

from cosyserve.errors import ConfigurationError

# As the system, torch and ONNX Runtime word it.
_SHORTAGE = (
    r"allocate memory|not enough memory|bad_alloc|bad allocation|unable to mmap|Too many open files"
    r"|system error number (?:12|23|24)\b"
)
_FAILED_DISK = r"Input/output error|Stale file handle|system error number 5\b"
_SHORTAGE_CODES = errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS
_DISK_CODES = errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN


class ResourceError(ConfigurationError):
    """The machine is short of memory or descriptors, or its disk fails. The same call may work later."""


def system_fault(error: BaseException | None) -> OSError | None:
    """The machine's failure that led to `error`, which a library may have reported as something else."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, OSError) and error.errno in _SHORTAGE_CODES + _DISK_CODES:
            return error
        seen.add(id(error))
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return None


def rule_out_shortage(error: Exception, what: object) -> None:
    """Also a disk that fails."""
    fault = system_fault(error)
    # An OSError's number is sure, and its words hold a file's name, which may be anything.
    words = "" if isinstance(error, OSError) and error.errno else str(error)
    if (fault and fault.errno in _SHORTAGE_CODES) or isinstance(error, MemoryError) or re.search(_SHORTAGE, words):
        raise ResourceError(
            f"This machine has too little memory, or too few open files, to read {what}. ({fault or error!r})"
        ) from error
    if fault or re.search(_FAILED_DISK, words):
        raise ResourceError(f"This machine's disk failed while reading {what}. ({fault or error!r})") from error


def rule_out_library(read_sound_file: Callable[[], object], *packages: str) -> None:
    """`read_sound_file` does what has just failed, with a file of our own."""
    try:
        read_sound_file()
    except Exception as error:
        rule_out_shortage(error, "any file")
        raise ConfigurationError(
            f"The installation is at fault, not your file: cosyserve's own sample fails too, under "
            f"{' and '.join(map(_release, packages))} ({type(error).__name__}: {error}). "
            f"Reinstall cosyserve, or try another release of {' or '.join(packages)}."
        ) from error


def _release(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return f"{package} {importlib.metadata.version(package)}"
    return package
