"""The floor: one full-size stream's real-time factor if only the unavoidable work were done."""

import statistics
import time
from collections.abc import Callable

import torch

from cosyserve.threads import limit_torch, usable_threads

LM_READS = 25 * 364e6  # weights read per audio second
FLOP = 404e9  # of the flow and the vocoder per audio second


def _typical_time(work: Callable[[], object], device: torch.device) -> float:
    repeats = 1 if device.type == "cpu" else 50  # a device's queue hides the launches
    times: list[float] = []
    deadline = time.perf_counter() + (2 if device.type == "cpu" else 0.2)
    while len(times) < 3 or time.perf_counter() < deadline:
        began = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.get_device_module(device).synchronize(*[device][: device.type == "cuda"])
        times.append((time.perf_counter() - began) / repeats)
    return statistics.median(times)  # not the best: the run that it is compared with has no such luck


def measure_floor(device: torch.device) -> dict[str, float]:
    limit_torch(usable_threads())
    size = 1 << 30
    if device.type == "cuda":  # where the caches may have left less
        torch.cuda.empty_cache()
        size = min(size, torch.cuda.mem_get_info(device)[0] // 2)
    read_rate = size / _typical_time(torch.ones(size // 4, device=device).sum, device)
    generator, floors = torch.Generator().manual_seed(0), []
    for dtype in (torch.float32, torch.bfloat16):
        a, b = (torch.randn(rows, 1024, generator=generator).to(device, dtype) for rows in (1000, 2048))
        rate = 2 * 1000 * 1024 * 2048 / _typical_time(lambda a=a, b=b: a @ b.T, device)  # type: ignore[misc]
        floors.append((LM_READS * dtype.itemsize / read_rate + FLOP / rate, rate))
    floor, rate = min(floors)
    return {"floor_rtf": floor, "read_gb_per_s": read_rate / 1e9, "gflop_per_s": rate / 1e9}
