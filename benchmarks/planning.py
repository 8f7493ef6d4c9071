"""What planning costs the host at 64 streams, and their wait for flow pages: python -m benchmarks.planning.

The scheduler is the real one. The device is simulated, on a virtual clock, with step times estimated for an H100.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchmarks.simulation.device import StepTimes
from benchmarks.simulation.engine import Setup, SimulatedEngine
from benchmarks.simulation.sizing import CONFIG, GPU, H100, Load, Speaking
from cosyserve.scheduler.plans import Limits

STREAMS = 64


def closed_loop(seconds: float, limits: Limits = GPU, times: StepTimes = H100, seeded: bool = True) -> Load:
    load = Load(SimulatedEngine(Setup(limits, times, CONFIG)), Speaking([seconds], seeded=seeded))
    load.closed(STREAMS)
    return load


def measure(load: Load, steps: int = 3000) -> dict[str, float]:
    engine, spent, plans = load.engine, 0.0, 0

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            nonlocal spent, plans
            began = time.perf_counter()
            result = method(*args)
            spent += time.perf_counter() - began
            plans += name == "plan"
            return result

        return run

    scheduler, batches = engine.worker.loop.scheduler, engine.counters.lm_batch
    for name in ("plan", "record_step", "finish_lm", "finish_wave"):
        setattr(scheduler, name, timed(name, getattr(scheduler, name)))
    while sum(batches.counts) < steps:
        engine.run(engine.clock.now + 0.01)
    figures = {"ms_per_lm_step": 1000 * spent, "plans_per_lm_step": plans, "rows_per_lm_step": batches.total}
    return {name: round(value / sum(batches.counts), 3) for name, value in figures.items()}


def wait(load: Load, seconds: float = 60) -> dict[str, float]:
    """On the virtual clock, once the clients' first requests, which come all at once, are over."""
    load.engine.run(10 + seconds)
    return load.figures(since=10)


def main() -> None:
    quick_flow = replace(H100, wave=H100.wave / 5, wave_row=H100.wave_row / 5)
    cases = {
        "5 s segments": closed_loop(5),
        "20 s segments, short of pages": closed_loop(20),
        # The flow keeps up, so nearly every stream is in every LM step.
        "full LM steps": closed_loop(20, replace(GPU, flow_pages=3072), quick_flow),
    }
    for name, load in cases.items():
        print(json.dumps({"case": name, **measure(load)}))
    for name, seeded in (("20 s sentences, whole", True), ("20 s sentences, cut by load", False)):
        print(json.dumps({"case": name, **wait(closed_loop(20, seeded=seeded))}))


if __name__ == "__main__":
    main()
