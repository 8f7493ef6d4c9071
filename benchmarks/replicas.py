"""Two one-core cells against one, on a cluster of this machine: python -m benchmarks.replicas [engine flags]."""

import asyncio
import json
import os
import re
import sys
import time
from pathlib import Path

from benchmarks.overload import connect, hear
from benchmarks.server import server_process

CLIENTS = 16  # for each cell
ROUNDS = 2


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def load(url: str, clients: int) -> float:
    async with connect(url) as client:

        async def listen(first: int) -> float:
            return sum([heard.audio for seed in range(first, first + ROUNDS) if (heard := await hear(client, seed))])

        return sum(await asyncio.gather(*map(listen, range(0, clients * ROUNDS, ROUNDS))))


def measure(cells: int, flags: list[str]) -> dict[str, float]:
    """Throughput, and the cores that the cells, the front and this client kept busy."""
    with server_process(
        [*flags, "--replicas", str(cells), "--ray-address", "local"], {"OMP_NUM_THREADS": "1"}
    ) as server:
        pids = {
            "cells": re.findall(r"in process (\d+)", server.log()),
            "front": [server.process.pid],
            "client": [os.getpid()],
        }

        def used() -> dict[str, float]:
            return {name: sum(cpu_seconds(int(pid)) for pid in group) for name, group in pids.items()}

        before, began = used(), time.perf_counter()
        audio = asyncio.run(load(server.url, CLIENTS * cells))
        wall = time.perf_counter() - began
        return {"audio_s_per_s": audio / wall} | {
            f"{name}_cores": (s - before[name]) / wall for name, s in used().items()
        }


if __name__ == "__main__":
    one, two = (measure(cells, sys.argv[1:]) for cells in (1, 2))
    print(json.dumps({"one": one, "two": two, "ratio": two["audio_s_per_s"] / one["audio_s_per_s"]}))
