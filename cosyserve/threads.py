"""How many threads compute, and on whose behalf."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's control group and of those above it, in either version of Linux's files."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):  # a container may have its own group at the top
                with contextlib.suppress(OSError):
                    folder = root / "sys/fs/cgroup" / controllers / level
                    quota, period = " ".join((folder / name).read_text() for name in names).split()
                    if quota.isdecimal():  # not "max" or -1
                        yield int(quota) / int(period)


def usable_threads(root: Path = Path("/")) -> int:
    """torch's number, which OMP_NUM_THREADS sets, but no more than a container's cores, or its quota rounded up."""
    quotas = _quotas(root) if (root / "proc/self/cgroup").exists() else ()
    cores = [len(os.sched_getaffinity(0))] if hasattr(os, "sched_getaffinity") else []
    return min([torch.get_num_threads(), *cores, *map(math.ceil, quotas)])


def limit_torch(threads: int) -> None:
    """For the calling thread alone."""
    if threads < (before := torch.get_num_threads()):
        torch.set_num_threads(threads)
        with ThreadPoolExecutor(1) as pool:  # that also became the default for new threads, which are the user's too
            pool.submit(torch.set_num_threads, before).result()


def on_passing_thread(work: Callable[[], T], threads: int | None = None) -> T:
    """Runs `work` on a thread that then ends, and takes its OpenMP threads with it.

    Every thread that computes keeps a pool of them. Once the pools outnumber the cores, GNU OpenMP
    sleeps between operators instead of spinning, and each of the loop's small operators pays to wake it.
    """
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: limit_torch(threads or usable_threads())).result()  # an initializer's error would be lost
        return pool.submit(work).result()
