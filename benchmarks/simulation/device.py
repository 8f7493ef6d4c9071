"""Stand-ins for the runners. What they give is a checksum of what their blocks, slots and pages hold."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from benchmarks.simulation import checksums
from benchmarks.simulation.clock import Clock
from cosyserve.errors import GenerationError, InvalidAudioError, InvalidLogitsError
from cosyserve.models.config import SAMPLES_PER_TOKEN
from cosyserve.runner.lm import LAST_TOKEN, LmRow
from cosyserve.runner.wave import WaveRow, WaveState
from cosyserve.sampling.params import HISTORY, INVALID, REDRAWN
from cosyserve.scheduler.plans import Limits, LmPlan, Plan, WavePlan
from cosyserve.scheduler.scheduler import Scheduler
from cosyserve.scheduler.states import RequestState

GARBAGE = 12345  # what memory holds before it is written, or after a step that failed


@dataclass(frozen=True)
class StepTimes:
    """In seconds."""

    lm: float
    lm_position: float  # more for each position in the step
    wave: float
    wave_row: float  # more for each chunk
    overlap: bool  # as on a GPU, where each stage has a lane; otherwise a step holds up the loop


@dataclass
class Faults:
    """The odds of each in a step, and the errors that they have given cause for."""

    random: random.Random
    nan: float = 0.0
    failed_step: float = 0.0
    late_result: float = 0.0
    causes: set[tuple[RequestState, type[Exception]]] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)

    def strikes(self, odds: float, kind: str) -> bool:
        if struck := self.random.random() < odds:
            self.counts[kind] += 1
        return struck


class WatchedScheduler(Scheduler):
    """Tells the device whose rows it has been given, so that a fault can name those that it may fail."""

    latest: Plan | None = None

    def plan(self, lm_free: bool = True, wave_free: bool = True) -> Plan | None:
        self.latest = super().plan(lm_free, wave_free)
        return self.latest

    def owners(self) -> list[RequestState]:
        """None of a prompt that is solved ahead."""
        return [work.segment.request for work in self.latest.work] if isinstance(self.latest, LmPlan | WavePlan) else []


@dataclass(frozen=True)
class Device:
    """What both runners of one loop have."""

    clock: Clock
    times: StepTimes
    limits: Limits
    faults: Faults
    scheduler: WatchedScheduler
    weights: int

    def probe(self) -> None:
        """As a platform's. No fault here leaves the device unfit."""


class Lane:
    """Its steps run in order and touch only its own memory, so each can be computed as it is submitted."""

    def __init__(self, device: Device) -> None:
        self._clock, self._times, self._limits = device.clock, device.times, device.limits
        self._faults, self._scheduler, self._weights = device.faults, device.scheduler, device.weights
        self._free_at = 0.0

    def _take(self, seconds: float) -> float:
        """When the step's result is ready."""
        if self._faults.strikes(self._faults.late_result, "late results"):
            seconds *= self._faults.random.choice((2, 10, 100))
        if self._times.overlap:
            self._free_at = self._clock.after(max(0, self._free_at - self._clock.now) + seconds)
        else:
            self._clock.run_until(self._clock.now + seconds)
        return self._free_at

    def _fails(self) -> bool:
        if failed := self._faults.strikes(self._faults.failed_step, "failed steps"):
            self._faults.causes.update((owner, GenerationError) for owner in self._scheduler.owners())
        return failed


@dataclass(slots=True)
class Result:
    """As `PendingTokens` and `PendingWave`."""

    clock: Clock
    ready_at: float
    values: Any
    logprobs: "Result | None" = None
    states: Sequence[WaveState] = ()
    spoiled: Sequence["Spoiled"] = ()

    def ready(self) -> bool:
        return self.clock.now >= self.ready_at

    def result(self) -> Any:
        assert self.ready(), "the loop waited for a step"
        for nan in self.spoiled:
            nan.noticed_at = min(nan.noticed_at, self.clock.now)
        return self.values


class StandInLm(Lane):
    def __init__(self, device: Device, vocabulary: int) -> None:
        super().__init__(device)
        self._vocabulary, limits = vocabulary, device.limits
        self._blocks: list[list[float]] = [[GARBAGE] for _ in range(limits.lm_blocks)]
        self._history = [[GARBAGE] * HISTORY for _ in range(limits.lm_slots)]

    def submit(self, rows: Sequence[LmRow]) -> Result:
        blocks, size, faults, positions = self._blocks, self._limits.block_size, self._faults, 0
        for row in rows:
            for source, target in row.copies:
                blocks[target] = blocks[source].copy()
            if row.history and row.draw:
                for position, token in enumerate(row.history):
                    self._history[row.draw[0][0]][position % HISTORY] = token
        for row in rows:
            positions += len(row.ids)
            for position, token in enumerate(row.ids, row.start):
                read = self._previous(row) if token == LAST_TOKEN else token
                value = checksums.position_value(self._weights, position, read)
                blocks[row.blocks[position // size]][position % size :] = (value,)
        assert positions <= self._limits.step_tokens, "a step has too many positions"
        if faults.strikes(faults.nan, "NaNs"):
            row, owner = faults.random.choice(list(zip(rows, self._scheduler.owners(), strict=True)))
            blocks[row.blocks[row.start // size]][-1] = math.nan
            faults.causes.add((owner, InvalidLogitsError))
        if self._fails():
            for row in rows:
                for block in (row.blocks[row.start // size], *(target for _, target in row.copies)):
                    blocks[block] = [GARBAGE]
            raise MemoryError
        tokens, logits = zip(*map(self._sample, rows), strict=True)
        ready_at = self._take(self._times.lm + self._times.lm_position * positions)
        result = Result(self._clock, ready_at, np.array(tokens))
        if any(row.scored for row in rows):
            result.logprobs = Result(self._clock, ready_at, list(map(checksums.logprob, logits)))
        return result

    def _previous(self, row: LmRow) -> int:
        return self._history[row.draw[0][0]][(row.draw[0][1] - 1) % HISTORY] if row.draw else GARBAGE

    def _sample(self, row: LmRow) -> tuple[int, float]:
        if not row.draw:
            return GARBAGE, 0
        slot, position, limit, _, _, _, key, _ = row.draw[0]
        full, rest = divmod(row.start + len(row.ids) - 1, self._limits.block_size)
        logits = sum(self._blocks[row.blocks[full]][: rest + 1])
        for block in row.blocks[:full]:
            logits += sum(self._blocks[block])
        if math.isnan(logits):
            return INVALID, logits
        history = self._history[slot]
        token = checksums.sample(
            logits, key, history[(position - 1) % HISTORY] if position else 0, limit, self._vocabulary
        )
        history[position % HISTORY] = token
        return token + REDRAWN * (key % 8 == 0), logits


@dataclass(eq=False)
class Spoiled:
    """A NaN in a page. It spreads to whatever is computed from that."""

    owner: RequestState | None  # None in a prompt's page
    noticed_at: float = math.inf  # when it first failed a request; none that comes later may meet it

    def excuses(self, request: RequestState) -> bool:
        return self.owner is request if self.owner else (request.asked_at or 0) <= self.noticed_at


class StandInWave(Lane):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._pages: list[int | Spoiled] = [GARBAGE] * device.limits.flow_pages

    def submit(self, rows: Sequence[WaveRow]) -> Result:
        assert len(rows) <= self._limits.wave_batch, "a step has too many chunks"
        assert len({bool(row.flow.pages) for row in rows}) == 1, "a step mixes full attention with pages"
        faults = self._faults
        struck = faults.random.randrange(len(rows)) if faults.strikes(faults.nan, "NaNs") else None
        if self._fails():
            for page in (page for row in rows for page in row.flow.pages[-1:]):
                self._pages[page] = GARBAGE
            raise MemoryError
        samples: list[NDArray[np.float32] | None] = []
        states, spoiled = [], []
        for index, row in enumerate(rows):
            flow, state = row.flow, cast(Any, row.state)
            mel = self._solve(row, self._nan(index) if index == struck else None)
            count, vocoder = 0, state.vocoder or (0, 0)
            tokens = row.emits and checksums.new_tokens(len(flow.prompt.tokens), len(flow.tokens), flow.chunk)
            if tokens and isinstance(mel, Spoiled):  # as in the real runner, only sound is looked at
                spoiled.append(mel)
                if mel.excuses(owner := self._scheduler.owners()[index]):
                    faults.causes.add((owner, InvalidAudioError))
                samples.append(None)
            else:
                if tokens:
                    vocoder, count = checksums.vocode(vocoder, cast(int, mel), tokens, row.last)
                samples.append(np.full(count * SAMPLES_PER_TOKEN, vocoder[0], np.float32))
            states.append(WaveState(cast(Any, vocoder), None if flow.pages else cast(Any, mel)))
        ready_at = self._take(self._times.wave + self._times.wave_row * len(rows))
        return Result(self._clock, ready_at, samples, states=states, spoiled=spoiled)

    def _nan(self, index: int) -> Spoiled:
        plan = self._scheduler.latest
        own = isinstance(plan, WavePlan) and plan.work[index].prompt is None
        return Spoiled(self._scheduler.owners()[index] if own else None)

    def _solve(self, row: WaveRow, nan: Spoiled | None) -> int | Spoiled:
        flow = row.flow
        if not flow.pages:
            whole = cast(Any, row.state.whole_mel)
            return nan or whole or checksums.whole_value(self._weights, flow.prompt.tokens, flow.tokens)
        assert len(flow.pages) == flow.chunk + 1, "a chunk lacks pages"
        before = [self._pages[page] for page in flow.pages[:-1]]
        nan = next((page for page in before if isinstance(page, Spoiled)), nan)
        self._pages[flow.pages[-1]] = nan or checksums.page_value(
            self._weights, flow.prompt.tokens, flow.tokens, before
        )
        return self._pages[flow.pages[-1]]
