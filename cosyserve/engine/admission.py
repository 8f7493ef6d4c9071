"""Where a request is admitted. It takes a place in the queue before any work is done for it, or is refused at once."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Self, TypeVar

from cosyserve.errors import EngineClosedError, GenerationError, OverloadedError
from cosyserve.scheduler.stats import Stats

T = TypeVar("T")


class Ticket:
    """One place in the queue, for one call. It is given back when the request begins to be spoken, or ends."""

    def __init__(self, held: set["Ticket"]) -> None:
        self._held = held
        self._released = self._working = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """From any thread, any number of times. It takes no lock, because the garbage collector may call it."""
        self._released = True
        if not self._working:
            self._held.discard(self)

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
            self._held.discard(self)


class Admission:
    def __init__(self, places: int | None) -> None:
        self.held: set[Ticket] = set()
        self._places, self._refused, self._lock = places, 0, threading.Lock()

    def admit(self) -> Ticket:
        with self._lock:
            self.check_room(len(self.held), "requests")
            self.held.add(ticket := Ticket(self.held))
        return ticket

    def check_room(self, count: int, kind: str) -> None:
        if self._places and count >= self._places:
            self._refused += 1
            raise OverloadedError(f"The queue is full, at {self._places} {kind}. Try again shortly.")

    def added_to(self, stats: Stats, waiting: int) -> Stats:
        """Adds the refusals, and counts `waiting` ticket holders as queued requests."""
        counters = replace(stats.counters, refused=stats.counters.refused + self._refused)
        return replace(stats, counters=counters, requests=stats.requests + waiting, queued=stats.queued + waiting)
