"""The load against an engine in this process."""

import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from cosyserve.bench.floor import measure_floor
from cosyserve.bench.load import TEXT, run_load, summarise
from cosyserve.engine.engine import Engine
from cosyserve.models.config import FRAMES_PER_TOKEN
from cosyserve.options import EngineOptions
from cosyserve.runner.platforms import Platform

PROMPT_TOKENS = 87
WARM_UP_TOKENS = 50


class Stopwatch:
    """The time that one stage's steps take. On a GPU it reads events, so it adds no wait; stages then overlap."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._seconds = 0.0
        self._events: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        if self._platform.is_gpu:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            yield
            end.record()
            self._events.append((start, end))
        else:
            began = time.perf_counter()
            yield
            torch.get_device_module(self._platform.device).synchronize()
            self._seconds += time.perf_counter() - began

    def total(self) -> float:
        if self._events:
            self._events[-1][1].synchronize()
        return self._seconds + sum(float(start.elapsed_time(end)) for start, end in self._events) / 1000


class LocalBench:
    def __init__(self, options: EngineOptions, voice: str | None = None) -> None:
        self._model, self.engine = str(options.model), Engine(**vars(options))
        whole = self.engine.frontend.voices.get(voice)
        tokens, mel = whole.prompt.tokens[:PROMPT_TOKENS], whole.prompt.mel[: FRAMES_PER_TOKEN * PROMPT_TOKENS]
        self._voice = replace(whole, prompt=replace(whole.prompt, tokens=tokens, mel=mel))
        run_load(lambda number: self._speak(number, WARM_UP_TOKENS), 1, 1)

    def _speak(self, number: int, tokens: int) -> Iterator[float]:
        return (chunk.duration for chunk in self.engine.stream(TEXT, self._voice, seed=number, fixed_tokens=tokens))

    def run(self, concurrency: int, rounds: int, tokens: int) -> dict[str, Any]:
        platform, loop = self.engine.lifecycle.platform, self.engine.lifecycle.worker.loop
        watches = {name: Stopwatch(platform) for name in ("lm", "flow", "vocoder")}
        steppers = loop.lm.stepper, loop.wave.flow.stepper, loop.wave.vocoder.stepper
        for stepper, watch in zip(steppers, watches.values(), strict=True):
            stepper.around = watch
        figures = summarise(run_load(lambda number: self._speak(number, tokens), concurrency, rounds))
        resident = _peak_resident_bytes()
        reserved = torch.cuda.max_memory_reserved(platform.device) if platform.is_gpu else None
        floor = measure_floor(platform.device)  # last, because it takes a gigabyte of its own
        return {
            "target": f"{self._model} on {platform.describe()}",
            "concurrency": concurrency,
            **figures,
            "stage_s_per_audio_s": {name: watch.total() / figures["audio_s"] for name, watch in watches.items()},
            "peak_memory_gb": resident / 1e9,
            "peak_gpu_memory_gb": reserved and reserved / 1e9,
            **floor,
            "floors": figures["rtf"] / floor["floor_rtf"],
        }


def _peak_resident_bytes() -> int:
    import resource  # which Windows lacks

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
