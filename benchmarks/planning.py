"""What planning costs the host at 64 streams, and their wait for flow pages: python -m benchmarks.planning.

The scheduler is the real one. The device is simulated, on a virtual clock, with step times estimated for an H100.
"""

import copy
import json
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cosyserve.frontend.segmenter import ids_under_load
from cosyserve.models.config import CHUNK_TOKENS, TOKENS_PER_SECOND, SpeechRules
from cosyserve.scheduler.plans import Limits, LmPlan, WavePlan, WaveWork
from cosyserve.scheduler.scheduler import Outcome, Scheduler
from cosyserve.scheduler.states import RequestState, SegmentState

GPU = Limits(lm_slots=96, lm_blocks=3072, block_size=32, step_tokens=512, flow_pages=650, wave_batch=32, paced=True)
STREAMS = 64
PROMPT_TOKENS, INPUTS = 85, 140
TOKENS_PER_ID = 7


def lm_seconds(positions: int) -> float:
    return 1.05e-3 + 4e-6 * positions


def wave_seconds(rows: int) -> float:
    return float(np.interp(rows, (1, 8, 32), (12.5e-3, 21e-3, 56e-3)))


class ClosedLoop:
    """Clients that each ask again as soon as they have all their audio. The two stages overlap, as on a GPU."""

    def __init__(
        self, limits: Limits, tokens: int, wave_time: Callable[[int], float] = wave_seconds, seeded: bool = True
    ) -> None:
        """A request is one sentence of so many tokens. Unless it is `seeded`, load may cut it into equal segments."""
        self.now, self._tokens, self._wave_time, self._seeded = 0.0, tokens, wave_time, seeded
        self.scheduler = Scheduler(limits, lambda: self.now)
        self._lm: deque[tuple[float, LmPlan]] = deque()  # each with when it ends
        self._wave: deque[tuple[float, WavePlan]] = deque()
        self._unsent: Counter[SegmentState] = Counter()  # tokens
        self.spent = 0.0  # CPU seconds in the scheduler
        self.calls = 0  # of plan()
        for _ in range(STREAMS):
            self._ask()

    def _ask(self) -> None:
        self.scheduler.open(stream := RequestState(live=True))
        share = math.inf if self._seeded else self.scheduler.page_share()
        count = math.ceil(self._tokens / TOKENS_PER_ID / ids_under_load(SpeechRules(), share, PROMPT_TOKENS))
        for _ in range(count):
            tokens = self._tokens // count
            self.scheduler.append(SegmentState(stream, "voice", PROMPT_TOKENS, INPUTS, tokens, tokens))

    def _send(self, chunk: WaveWork) -> float:
        """The seconds that leave with this chunk."""
        segment = chunk.segment
        end = min((chunk.chunk + 1) * CHUNK_TOKENS - PROMPT_TOKENS, segment.spoken)
        self._unsent[segment] += chunk.emits * (end - max(0, chunk.chunk * CHUNK_TOKENS - PROMPT_TOKENS))
        return 0 if self.scheduler.pace.holds_back(chunk) else self._unsent.pop(segment) / TOKENS_PER_SECOND

    def _deliver(self) -> None:
        scheduler = self.scheduler
        if self._wave and self._wave[0][0] <= self.now:
            scheduler.record_step(batch := self._wave.popleft()[1])
            for chunk in batch.work:
                scheduler.finish_wave(chunk, self._send(chunk))
                if not chunk.segment.request.segments:
                    self._ask()
        while self._lm and self._lm[0][0] <= self.now:
            scheduler.record_step(step := self._lm.popleft()[1])
            nothing, token = Outcome.NOTHING, Outcome.TOKEN
            for work in step.work:
                scheduler.finish_lm(work, nothing if work.position is None else token)

    def tick(self) -> None:
        """As `Loop.tick`. When there is nothing to start, the clock moves on to the next result."""
        began = time.thread_time()
        self._deliver()
        plan = self.scheduler.plan(len(self._lm) < 2, not self._wave)
        self.spent += time.thread_time() - began
        self.calls += 1
        if isinstance(plan, LmPlan):
            start = self._lm[-1][0] if self._lm else self.now
            self._lm.append((start + lm_seconds(sum(work.count for work in plan.work)), plan))
        elif isinstance(plan, WavePlan):
            self._wave.append((self.now + self._wave_time(len(plan.work)), plan))
        else:
            self.now = min(flights[0][0] for flights in (self._lm, self._wave) if flights)


def measure(loop: ClosedLoop, steps: int = 3000) -> dict[str, float]:
    batches = loop.scheduler.counters.lm_batch
    while sum(batches.counts) < steps:
        loop.tick()
    steps = sum(batches.counts)
    figures = {"ms_per_lm_step": 1000 * loop.spent, "plans_per_lm_step": loop.calls, "rows_per_lm_step": batches.total}
    return {name: round(value / steps, 3) for name, value in figures.items()}


def wait(loop: ClosedLoop, seconds: float = 60) -> dict[str, float]:
    """On the virtual clock, once the clients' first requests, which come all at once, are over."""
    while loop.now < 10:
        loop.tick()
    counters = loop.scheduler.counters
    before = copy.deepcopy(counters)
    while loop.now < 10 + seconds:
        loop.tick()
    requests = sum(counters.first_audio.counts) - sum(before.first_audio.counts)
    return {
        "simulated_mean_first_audio_s": round((counters.first_audio.total - before.first_audio.total) / requests, 3),
        "simulated_audio_s_per_s": round((counters.audio_seconds - before.audio_seconds) / seconds),
        "simulated_underruns": counters.underruns - before.underruns,
    }


def main() -> None:
    short, long = 5 * TOKENS_PER_SECOND, 20 * TOKENS_PER_SECOND
    cases = {
        "5 s segments": ClosedLoop(GPU, short),
        "20 s segments, short of pages": ClosedLoop(GPU, long),
        # The flow keeps up, so nearly every stream is in every LM step.
        "full LM steps": ClosedLoop(replace(GPU, flow_pages=3072), long, lambda rows: wave_seconds(rows) / 5),
    }
    for name, loop in cases.items():
        print(json.dumps({"case": name, **measure(loop)}))
    for name, seeded in (("20 s sentences, whole", True), ("20 s sentences, cut by load", False)):
        print(json.dumps({"case": name, **wait(ClosedLoop(GPU, long, seeded=seeded))}))


if __name__ == "__main__":
    main()
