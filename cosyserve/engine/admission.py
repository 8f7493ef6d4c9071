"""Where a request is admitted. It takes a place in the queue before any work is done for it, or is refused at once."""

import asyncio
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Self, TypeVar

from cosyserve.errors import EngineClosedError, GenerationError, OverloadedError
from cosyserve.scheduler.stats import Stats

T = TypeVar("T")
Waits = Callable[[Sequence[float]], list[float]]  # as `Scheduler.waits`

RETRY_MARGIN = 1.2  # on a forecast: to come back early is to be refused again, and late costs little
STAYS_KEPT = 32


class Ticket:
    """One place in the queue, for one call. It is given back when the request begins to be spoken, or ends."""

    def __init__(self, give_back: Callable[["Ticket"], None], speaks: bool, taken_at: float) -> None:
        self._give_back, self.speaks, self.taken_at = give_back, speaks, taken_at
        self._released = self._working = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """From any thread, any number of times. It takes no lock, because the garbage collector may call it."""
        self._released = True
        if not self._working:
            self._give_back(self)

    def check_wanted(self) -> None:
        """Slow work calls this between its stages, and so stops soon after its caller has left."""
        if self._released:
            raise GenerationError("The request was cancelled: its place in the queue has been given back.")

    async def run(self, threads: Executor, work: Callable[[], T]) -> T:
        """A thread can't be cancelled, so the place stays held until `work` has returned."""
        self.check_wanted()
        try:
            future, self._working = threads.submit(work), True
        except RuntimeError as error:  # they are shut down
            raise EngineClosedError("The engine is closed.") from error
        future.add_done_callback(self._work_ended)
        try:
            return await asyncio.wrap_future(future)
        finally:
            del future  # whose error refers to this frame: a cycle, which would keep the caller's clip in memory

    def _work_ended(self, _: object) -> None:
        self._working = False
        if self._released:
            self._give_back(self)


class Admission:
    def __init__(
        self, places: int | None, max_wait: float | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.held: set[Ticket] = set()
        self._places, self._max_wait, self._clock = places, max_wait, clock
        self._refused, self._lock = 0, threading.Lock()
        self._stays: deque[float] = deque(maxlen=STAYS_KEPT)  # for how long the latest tickets were held

    def admit(self, speaks: bool = True, waits: Waits = lambda _: []) -> Ticket:
        """What doesn't speak takes a place, but doesn't wait for the device."""
        with self._lock:
            full = bool(self._places and len(self.held) >= self._places)
            limit = self._max_wait if speaks else None
            if full or limit:
                self._check(full, limit, waits([ticket.taken_at for ticket in self.held.copy() if ticket.speaks]))
            self.held.add(ticket := Ticket(self._give_back, speaks, self._clock()))
        return ticket

    def _check(self, full: bool, limit: float | None, waits: list[float]) -> None:
        *queued, own = waits or [0.0]
        excess = RETRY_MARGIN * own - limit if limit else 0.0
        if full:
            message = f"The queue is full, at {self._places} requests."
            freed = max(queued[:2]) if queued else self._turnover()  # the first to begin is often a round late
            self._refuse(message, max(excess, RETRY_MARGIN * freed))
        if limit and own > limit:
            self._refuse(f"It would wait about {own:.1f} s to begin, and the limit is {limit:g} s.", excess)

    def _turnover(self) -> float:
        """The time until a place is free, where they aren't held for this engine's device."""
        stays, oldest = list(self._stays), min((ticket.taken_at for ticket in self.held.copy()), default=None)
        if not stays or oldest is None:
            return 0.0
        usual = statistics.fmean(stays)
        return max(oldest + usual - self._clock(), usual / (self._places or 1))

    def check_room(self, count: int, kind: str) -> None:
        if self._places and count >= self._places:
            self._refuse(f"The queue is full, at {self._places} {kind}.", 0)

    def _refuse(self, message: str, seconds: float) -> None:
        self._refused += 1
        retry_after = max(1, math.ceil(seconds))
        raise OverloadedError(f"{message} Try again in {retry_after} s.", retry_after)

    def _give_back(self, ticket: Ticket) -> None:
        if ticket in self.held:
            self.held.discard(ticket)
            self._stays.append(self._clock() - ticket.taken_at)

    def added_to(self, stats: Stats, waiting: int) -> Stats:
        """Adds the refusals, and counts `waiting` ticket holders as queued requests."""
        counters = replace(stats.counters, refused=stats.counters.refused + self._refused)
        return replace(stats, counters=counters, requests=stats.requests + waiting, queued=stats.queued + waiting)
