"""Virtual time, and what is due in it."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    """Its events are what the clients' threads do. Those that are due together run in the order of their making."""

    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = itertools.count()

    def __call__(self) -> float:
        return self.now

    @property
    def next_event(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def after(self, seconds: float, event: Callable[[], object] = lambda: None) -> float:
        """The time at which it is due."""
        heapq.heappush(self._events, (due := self.now + seconds, next(self._numbers), event))
        return due

    def run_until(self, time: float) -> None:
        while self._events and self._events[0][0] <= time:
            self.now, _, event = heapq.heappop(self._events)
            event()
        self.now = time
