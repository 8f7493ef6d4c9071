"""How long requests will wait to begin, from the work ahead of them and how fast such work has been done.

Work is counted in chunks. The loop's thread adds what it measures, and any thread may ask.
"""

import heapq
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from cosyserve.models.config import CHUNK_TOKENS
from cosyserve.scheduler.pace import Pace, is_heard
from cosyserve.scheduler.plans import Limits, LmPlan, WavePlan
from cosyserve.scheduler.states import DRAINING, RequestState, SegmentState

STEPS_REMEMBERED = 256  # about ten rounds
SEGMENTS_REMEMBERED = 32
FEWEST_CHUNKS = 3  # from which a speed is believed
ARRIVAL_SECONDS = 2.0  # a caller that has had its place for longer and has sent nothing is not counted on


@dataclass(slots=True)
class Ratio:
    """Of two sums, in which older terms fade."""

    memory: int
    over: float = 0.0
    under: float = 0.0

    def add(self, over: float, under: float) -> None:
        kept = 1 - 1 / self.memory
        self.over, self.under = kept * self.over + over, kept * self.under + under

    @property
    def value(self) -> float:
        return self.over / self.under if self.under else 1.0


class Forecast:
    def __init__(self, limits: Limits, pace: Pace) -> None:
        self._limits, self._pace = limits, pace
        self._speeds: dict[int, Ratio] = {}  # chunks a second, by the bit length of how many segments are under way
        self._lengths = Ratio(SEGMENTS_REMEMBERED)  # tokens that segments took, over those that were expected
        self._usual = Ratio(8 * SEGMENTS_REMEMBERED)  # chunks a request
        self._began = self._latest = -math.inf  # when the latest step began, and ended

    def add_step(self, plan: LmPlan | WavePlan, now: float, under_way: int) -> None:
        if isinstance(plan, WavePlan):
            chunks: float = sum(work.emits for work in plan.work)
        else:
            chunks = [work.segment.request.voiced for work in plan.work].count(False) / CHUNK_TOKENS
        if (width := under_way.bit_length()) not in self._speeds:
            self._speeds[width] = Ratio(STEPS_REMEMBERED)
        self._speeds[width].add(chunks, now - max(plan.began, self._latest))  # a GPU's steps overlap
        self._began, self._latest = plan.began, now

    def add_segment(self, segment: SegmentState) -> None:
        """It has been spoken to its end."""
        chunks, request = segment.own_chunks(segment.spoken), segment.request
        self._usual.add(chunks, not request.chunks_made)
        request.chunks_made += chunks
        if segment.inputs:
            self._lengths.add(segment.spoken, segment.expected_tokens)

    def _size(self, segment: SegmentState) -> float:
        tokens = segment.spoken
        if segment.inputs and segment.status is not DRAINING:
            tokens = max(tokens + 1, round(self._lengths.value * segment.expected_tokens))
        return segment.own_chunks(tokens)

    def _left(self, request: RequestState) -> float:
        """Text that is still being written is taken to make a request of the usual length."""
        segments, to_come = list(request.segments), request.tokens_to_come
        done = sum(segment.chunks_done if request.voiced else segment.sampled / CHUNK_TOKENS for segment in segments)
        known = sum(map(self._size, segments))
        if to_come is None:
            return max(known, self._usual.value - request.chunks_made) - done
        return known - done + self._lengths.value * to_come / CHUNK_TOKENS

    def _room(self, requests: list[RequestState], size: float) -> int:
        """For how many of these there would be memory and time at once."""
        firsts = [segment for request in requests for segment in list(request.segments)[:1]]
        pages = self._limits.flow_pages - sum({segment.prompt: segment.shared_chunks for segment in firsts}.values())
        each = statistics.fmean([self._size(segment) * segment.paged for segment in firsts] or [size])
        room = min(self._limits.lm_slots, pages / each if each else math.inf)
        live = [request for request in requests if request.live]
        return int(min(room, self._pace.room(live)) if live or not requests else room)

    def waits(self, requests: list[RequestState], tickets: Sequence[float], now: float) -> list[float]:
        """Those that are under way share the device evenly, and each that ends lets the next begin."""
        speeds = [
            (width, speed.value)
            for width, speed in list(self._speeds.items())
            if speed.over >= FEWEST_CHUNKS and speed.under
        ]
        if not speeds:
            return []
        queued = [request for request in requests if not request.begun]
        working = [
            request
            for request in requests
            if request.begun and not request.paused and request.awaiting_since is None
            if is_heard(request, now) or not request.live
        ]
        since = min(now, self._latest if working else now) - ARRIVAL_SECONDS  # none gets in during a step
        arriving = min(len(tickets) - len(queued), sum(taken_at > since for taken_at in tickets))
        sizes = list(map(self._left, queued))
        size = statistics.fmean(sizes) if sizes else self._usual.value
        full = any((request.asked_at or now) < self._began for request in queued)  # a plan has passed one over
        room = max(1, len(working), 0 if full else self._room([*working, *queued], size))
        _, speed = max((pair for pair in speeds if pair[0] <= room.bit_length()), default=min(speeds))
        each = room / speed  # seconds for a chunk; up to half of the one that is being made counts as done
        ends = [max(0, self._left(request) - min(0.5, (now - request.served_at) / each)) for request in working]
        ends, waits = [0.0] * (room - len(ends)) + sorted(ends), []
        for chunks in (*sizes, *[size] * arriving, size):
            waits.append(heapq.heapreplace(ends, ends[0] + chunks) * each)
        return waits
