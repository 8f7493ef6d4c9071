"""How many live requests the device can feed in real time, from how long its steps have been taking."""

import bisect
import math
import statistics
from collections import deque
from collections.abc import Collection

from cosyserve.models.config import CHUNK_TOKENS
from cosyserve.scheduler.plans import LmPlan, WavePlan, WaveWork
from cosyserve.scheduler.states import RequestState, SegmentState

SAMPLES = 5  # kept of each batch size; their median shrugs off a stall
FRESH_SECONDS = 10.0  # a size that was last seen this long before the latest step no longer counts
UNLIMITED = 4096
ROUND_SECONDS = 0.8  # in which every listener gets a second of audio; the rest is for new inputs and for stalls
USUAL_SEGMENT_SECONDS = 5.0  # that rest also covers the joins of segments this long
SHORT_ROUND_SECONDS = 0.3  # while someone has only a first chunk to play
RESERVE = 1.4  # seconds; a request that begins in a crowd has a little more
QUEUED_SECONDS = 1.0
FAR_AHEAD = 30.0  # seconds of slack, past which a request only fills up batches
TOO_SLOW = 0.9  # seconds for one request's second of audio: no listener could be protected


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

    @property
    def known(self) -> bool:
        return bool(self._sizes)

    @property
    def least(self) -> float:
        """The quickest size's time, however old: under load, only wide steps are fresh."""
        return min(statistics.median_low(times) for _, times in self._sizes.values())

    def typical(self) -> dict[int, float]:
        sizes = self._sizes.copy()  # any thread may ask
        since = max((seen for seen, _ in sizes.values()), default=0) - FRESH_SECONDS
        return {rows: statistics.median_low(times) for rows, (seen, times) in sizes.items() if seen >= since}


def _bound(times: dict[int, float], rows: int) -> float:
    """A step takes no longer than a wider one, nor than a narrower one scaled up.

    Half a row is taken on trust, or the next size up might never be tried.
    """
    return times.get(rows) or min(seconds * max(1, (rows - 0.5) / size) for size, seconds in times.items())


def is_heard(request: RequestState, now: float) -> bool:
    """Whether it needs audio as fast as its listener plays it."""
    ahead = request.dry_at is not None and request.dry_at > now + FAR_AHEAD
    return request.live and request.begun and request.awaiting_since is None and not ahead


def _buffered(request: RequestState) -> float:
    """The chunks that it had left to play just after its latest."""
    return math.inf if request.dry_at is None else (request.dry_at - request.served_at) * request.speed


def _chunks_a_second(request: RequestState) -> float:
    """Where two segments join, one's last chunk and the next one's first are short, and each takes a step."""
    segments = list(request.segments)  # any thread may ask
    if not segments or (len(segments) == 1 and request.tokens_to_come == 0):
        return 1.0
    seconds = sum(segment.expected_tokens for segment in segments) / len(segments) / CHUNK_TOKENS
    return 1 + max(0, 1 / max(1, seconds) - 1 / USUAL_SEGMENT_SECONDS)


class Pace:
    """The times in this file are for speed 1. The fastest listener's speed divides them."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._lm, self._wave = enabled, StepTimes(), StepTimes()
        self._rooms: dict[tuple[float, float], int] = {}
        self._top_speed = 0.0  # at which one listener could be fed
        self._crowded = False

    def add(self, plan: LmPlan | WavePlan, now: float) -> None:
        if isinstance(plan, LmPlan):
            self._lm.add(len(plan.work), plan.began, now, all(work.count == 1 for work in plan.work))
        else:
            usual = all(work.emits and work.pages for work in plan.work) and not all(work.last for work in plan.work)
            self._wave.add(len(plan.work), plan.began, now, usual)
            self._rooms = {}
            if self._enabled and self._lm.known and self._wave.known:
                self._top_speed = TOO_SLOW / (CHUNK_TOKENS * self._lm.least + self._wave.least or math.ulp(1))

    def keeps_up(self, speed: float) -> bool:
        """Whether it is known to feed one request at least."""
        return self._paced(speed) < self._top_speed

    def _paced(self, speed: float) -> float:
        """One that is too fast even alone would only hold the others up, so it counts as no faster than usual."""
        return speed if speed < self._top_speed else min(speed, 1.0)

    def max_listeners(self, seconds: float, speed: float, chunks: float = 1.0) -> int:
        """The most requests that can each get a second to play at that speed in that time, and at least one."""
        if speed >= self._top_speed:
            return UNLIMITED
        rooms, seconds = self._rooms, seconds / speed
        if (seconds, chunks) not in rooms:
            lm, wave = self._lm.typical(), self._wave.typical()

            def round_time(requests: int) -> float:
                return CHUNK_TOKENS * _bound(lm, requests) + chunks * _bound(wave, requests)

            rooms[seconds, chunks] = max(1, bisect.bisect(range(1, UNLIMITED), seconds, key=round_time))
        return rooms[seconds, chunks]

    def room(self, requests: Collection[RequestState], seconds: float = ROUND_SECONDS) -> float:
        """For how many listeners like these. The slower ones sit some rounds out. Any thread may ask."""
        paced = [self._paced(request.speed) for request in requests] or [1.0]
        fastest, chunks = max(paced), sum(map(_chunks_a_second, requests)) / len(requests) if requests else 1.0
        most = self.max_listeners(seconds, fastest, chunks)
        return most * len(paced) / math.fsum([speed / fastest for speed in paced])

    def holds_back(self, work: WaveWork) -> bool:
        """A first chunk plays for half a second, and in a crowd a round takes longer. So it leaves with the second.

        A fast listener may play it in less than a round even alone.
        A request that has had to queue also waits for its third: the device is full, and any stall would be heard.
        """
        segment, request = work.segment, work.segment.request
        queued = request.asked_at is not None and request.served_at > request.asked_at + QUEUED_SECONDS
        early = request.live and request.dry_at is None and segment.chunks_done <= queued
        too_fast = max(1, self._top_speed * SHORT_ROUND_SECONDS / TOO_SLOW) < request.speed < self._top_speed
        return (self._crowded or too_fast) and early and not (work.last or segment.awaits_text)

    def can_start(self, request: RequestState, heard: Collection[RequestState]) -> bool:
        """In a crowd, not while anyone is falling behind, whatever the estimate says."""
        requests = [request, *heard]
        if len(requests) > self.room(requests):
            return False
        behind = any(_buffered(other) <= RESERVE for other in heard)
        return not behind or len(requests) <= self.room(requests, SHORT_ROUND_SECONDS)

    def narrow(self, segments: list[SegmentState], now: float) -> list[SegmentState]:
        """Those of the most urgent requests, as many as a step can hold without costing a listener its sound."""
        speeds = {segment.request.speed for segment in segments}
        if speeds != {1}:
            speeds = {segment.request.speed for segment in segments if is_heard(segment.request, now)}
        speed = max(map(self._paced, speeds), default=1.0)
        few = self.max_listeners(SHORT_ROUND_SECONDS, speed) if len(segments) > 1 else 1
        requests = (
            {s.request: None for s in segments if s.request.awaiting_since is None} if len(segments) > few else {}
        )
        self._crowded = len(requests) > few
        if not (self._crowded and (heard := [request for request in requests if is_heard(request, now)])):
            return segments
        just_begun = any(request.deliveries == 1 and _buffered(request) < 1 for request in heard)
        room = self.max_listeners(SHORT_ROUND_SECONDS if just_begun else ROUND_SECONDS, speed)
        pressed = [request for request in heard if request.dry_at is not None and request.dry_at < now + 1 / speed]
        places = {request: place for place, request in enumerate(dict.fromkeys([*pressed, *requests])) if place < room}
        return sorted((segment for segment in segments if segment.request in places), key=lambda s: places[s.request])
