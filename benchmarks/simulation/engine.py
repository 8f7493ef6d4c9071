"""What `Engine`, `Lifecycle` and `Worker` do around the loop, with no threads."""

import math
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from benchmarks.simulation.clock import Clock
from benchmarks.simulation.device import Device, Faults, StandInLm, StandInWave, StepTimes, WatchedScheduler
from cosyserve.engine.admission import Admission, Ticket
from cosyserve.engine.delivery import ActiveRequest
from cosyserve.engine.loop import Loop
from cosyserve.errors import EngineUnavailableError
from cosyserve.models.config import ModelConfig
from cosyserve.models.prompt import Prompt
from cosyserve.scheduler.plans import Limits
from cosyserve.scheduler.stats import Counters

MOST_STEPS_WITH_NO_SOUND = 100_000


@dataclass(frozen=True)
class Setup:
    limits: Limits
    times: StepTimes
    config: ModelConfig = field(default_factory=ModelConfig)
    max_queue: int | None = None
    max_wait: float | None = None


@dataclass(eq=False)
class Worker:
    loop: Loop
    weights: int
    inbox: deque[Callable[[], object]] = field(default_factory=deque)
    readers: dict[ActiveRequest, None] = field(default_factory=dict)
    ahead: deque[Prompt] = field(default_factory=deque)  # to be solved while it is idle
    solving: Prompt | None = None
    deadline: float | None = None  # of a drain
    aborted: set[ActiveRequest] = field(default_factory=set)
    timed_out: bool = False

    def abort(self) -> None:
        self.aborted.update(self.loop.requests.values())
        self.loop.abort()

    def do_chore(self) -> None:
        if self.solving is None:
            prompt = self.ahead.popleft()
            self.solving = prompt if self.loop.reserve_prompt(prompt) else None
        elif not self.loop.solve_prompt(self.solving):
            self.solving = None

    def check_idle(self) -> None:
        """It has found nothing to do, and nothing is in flight."""
        for state in self.loop.requests:
            assert state.paused or state.awaiting_since is not None, "the loop idles while a request has work"
        if not self.loop.requests:
            held = self.loop.scheduler.cache_use()
            assert not (self.loop.segments or any(used for used, _ in held.values())), f"no request holds {held}"

    def check_empty(self) -> None:
        """The pools' own counts, which don't trust what is booked as kept."""
        self.loop.flush()
        scheduler = self.loop.scheduler
        pools = scheduler.lm.slots, scheduler.lm.blocks, scheduler.wave.pages
        assert all(pool.free == pool.size for pool in pools), "memory is missing after a flush"


class SimulatedEngine:
    def __init__(self, setup: Setup, faults: Faults | None = None) -> None:
        self.setup, self.faults = setup, faults or Faults(random.Random(0))
        self.clock, self.counters = Clock(), Counters()
        self.admission = Admission(setup.max_queue, setup.max_wait, self.clock)
        self.worker = self._start(weights=0)
        self._after_drain = 0.0, 0
        self.steps_with_no_sound = 0  # a reader resets it

    def _start(self, weights: int) -> Worker:
        setup, scheduler = self.setup, WatchedScheduler(self.setup.limits, self.clock, self.counters)
        device = Device(self.clock, setup.times, setup.limits, self.faults, scheduler, weights)
        runners = cast(Any, (StandInLm(device, setup.config.lm.speech_vocabulary), StandInWave(device), device))
        return Worker(Loop(setup.config, scheduler, *runners), weights)

    def check_available(self) -> None:
        if self.worker.deadline is not None:
            raise EngineUnavailableError("It is draining.")

    def admit(self, speaks: bool = True) -> Ticket:
        if speaks:
            self.check_available()
        return self.admission.admit(speaks, self.worker.loop.scheduler.waits)

    def drain(self, seconds: float, pause: float, weights: int) -> None:
        """A release or an update: requests get so long to finish, and `pause` later there is a new loop."""
        if self.worker.deadline is None:
            self.worker.deadline, self._after_drain = self.clock.after(seconds), (pause, weights)

    def _replace(self, worker: Worker) -> None:
        if unfinished := [active for active in worker.readers if not active.over]:
            worker.timed_out = True
        for active in unfinished:
            active.audio.put(EngineUnavailableError("It didn't finish in time."))
        pause, weights = self._after_drain
        self.clock.run_until(self.clock.now + pause)
        self.worker = self._start(weights)

    def run(self, until: float = math.inf) -> None:
        """To that time, or until nothing is left to happen."""
        clock = self.clock
        while clock.now < until:
            worker = self.worker
            while worker.inbox:
                worker.inbox.popleft()()
            if worker.deadline is not None and clock.now >= worker.deadline:
                self._replace(worker)
            elif worker.loop.tick():
                self.steps_with_no_sound += 1
                assert self.steps_with_no_sound < MOST_STEPS_WITH_NO_SOUND, "the loop works, and nobody hears anything"
            elif not (worker.inbox or (not worker.loop.in_flight and self._idle(worker))):
                if clock.next_event == math.inf:
                    return
                clock.run_until(min(until, clock.next_event))

    def _idle(self, worker: Worker) -> bool:
        """Whether it found something to do."""
        worker.check_idle()
        if worker.deadline is None and (worker.ahead or worker.solving):
            worker.do_chore()
            return True
        if worker.deadline is not None and not worker.loop.requests:
            worker.check_empty()
            self._replace(worker)
            return True
        return False
