"""How many streams the device can feed in real time, from how long its steps have been taking."""

import bisect
import math
import statistics
from collections import deque

from cosyserve.models.config import CHUNK_TOKENS
from cosyserve.scheduler.plans import LmPlan, WavePlan
from cosyserve.scheduler.states import Segment, Stream

SAMPLES = 5  # kept of each batch size; their median shrugs off a stall
FRESH_SECONDS = 10.0  # a size that was last seen this long before the latest step no longer counts
UNLIMITED = 4096
ROUND_SECONDS = 0.7  # in which every listener gets a second of audio; the rest is for new inputs and for stalls
SHORT_ROUND_SECONDS = 0.35  # while someone has only a first chunk to play
FAR_AHEAD = 30.0  # seconds of slack, past which a stream only fills up batches
TOO_SLOW = 0.9  # seconds for one stream's second of audio: no listener could be protected


class StepTimes:
    """One stage's."""

    def __init__(self) -> None:
        self._sizes: dict[int, tuple[float, deque[float]]] = {}
        self._latest = -math.inf

    def add(self, rows: int, began: float, now: float, usual: bool) -> None:
        """A GPU queues steps, so one's own time starts when the one before it ended. Only `usual` ones are kept."""
        seconds, self._latest = now - max(began, self._latest), now
        if usual:
            samples = self._sizes[rows][1] if rows in self._sizes else deque(maxlen=SAMPLES)
            samples.append(seconds)
            self._sizes[rows] = now, samples

    def typical(self) -> dict[int, float]:
        since = max((seen for seen, _ in self._sizes.values()), default=0) - FRESH_SECONDS
        return {rows: statistics.median_low(times) for rows, (seen, times) in self._sizes.items() if seen >= since}


def _bound(times: dict[int, float], rows: int) -> float:
    """A step takes no longer than a wider one, nor than a narrower one scaled up.

    Half a row is taken on trust, or the next size up might never be tried.
    """
    return times.get(rows) or min(seconds * max(1, (rows - 0.5) / size) for size, seconds in times.items())


def is_heard(stream: Stream, now: float) -> bool:
    """Whether it needs a second of audio every second."""
    ahead = stream.dry_at is not None and stream.dry_at > now + FAR_AHEAD
    return stream.live and stream.begun and stream.stopped_at is None and not ahead


class Pace:
    def __init__(self, enabled: bool) -> None:
        self._enabled, self._lm, self._wave = enabled, StepTimes(), StepTimes()
        self._rooms: dict[float, int] = {}

    def add(self, plan: LmPlan | WavePlan, now: float) -> None:
        if isinstance(plan, LmPlan):
            self._lm.add(len(plan.work), plan.began, now, all(work.count == 1 for work in plan.work))
        else:
            usual = all(work.emits and work.pages for work in plan.work) and not all(work.last for work in plan.work)
            self._wave.add(len(plan.work), plan.began, now, usual)
            self._rooms.clear()

    @property
    def keeps_up(self) -> bool:
        """Whether it is known to feed one stream at least."""
        return self.room(ROUND_SECONDS) != UNLIMITED

    def room(self, seconds: float) -> int:
        """The most streams that can each get a second of audio in that time, and at least one."""
        if seconds not in self._rooms:
            lm, wave = self._lm.typical(), self._wave.typical()

            def round_time(streams: int) -> float:
                return CHUNK_TOKENS * _bound(lm, streams) + _bound(wave, streams)

            if self._enabled and lm and wave and round_time(1) < TOO_SLOW:
                self._rooms[seconds] = max(1, bisect.bisect(range(1, UNLIMITED), seconds, key=round_time))
            else:
                self._rooms[seconds] = UNLIMITED
        return self._rooms[seconds]

    def narrow(self, segments: list[Segment], now: float) -> list[Segment]:
        """Those of the most urgent streams, as many as a step can hold without costing a listener its sound."""
        streams = list(dict.fromkeys(s.stream for s in segments if s.stream.stopped_at is None))
        heard = [stream for stream in streams if is_heard(stream, now)]
        # A first chunk plays for half a second. Where a round takes longer, the second must be at hand.
        crowded = len(streams) > self.room(SHORT_ROUND_SECONDS)
        hurried = [s for s in heard if s.dry_at is not None and s.dry_at - s.served_at < 1]
        for stream in heard:
            stream.lead = int(crowded and stream.dry_at is None)
        room = self.room(SHORT_ROUND_SECONDS if hurried else ROUND_SECONDS)
        if not (heard and self.keeps_up):
            return segments
        places = {stream: place for place, stream in enumerate(dict.fromkeys([*hurried, *streams])) if place < room}
        return sorted((segment for segment in segments if segment.stream in places), key=lambda s: places[s.stream])
