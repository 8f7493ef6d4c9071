"""Which files a cache on disk lets go of. A file's time is that of its last use, so processes need no shared index."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):  # it has just been evicted, or the folder is read-only and never evicts
        os.utime(path)


def least_used(paths: Iterable[Path], room: int, weigh: Callable[[os.stat_result], int]) -> list[Path]:
    """Those that don't fit in `room` once the more recently used have theirs."""
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # another process is evicting too
            status = path.stat()
            found.append((status.st_mtime_ns, weigh(status), path))
    surplus = []
    for _, weight, path in sorted(found, reverse=True):
        if (room := room - weight) < 0:
            surplus.append(path)
    return surplus
