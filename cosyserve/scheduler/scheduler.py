"""Who runs next: deadlines, starting those that wait, and booking results. The planners hold the memory."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto

from cosyserve.models.config import CHUNK_TOKENS
from cosyserve.scheduler.forecast import Forecast
from cosyserve.scheduler.lm import LmPlanner
from cosyserve.scheduler.pace import Pace, is_heard
from cosyserve.scheduler.plans import Limits, LmPlan, LmWork, Overflow, Plan, WavePlan, WaveWork
from cosyserve.scheduler.states import (
    AWAITING_TEXT,
    DRAINING,
    FINISHED,
    READY,
    RUNNING,
    WAITING,
    RequestState,
    SegmentState,
)
from cosyserve.scheduler.stats import Counters
from cosyserve.scheduler.wave import WavePlanner

FIRST_CHUNK_MARGIN = 0.3  # seconds: a playing request with less slack goes before a first chunk
FIRST_CHUNK_PATIENCE = 2.0  # after this long a first chunk ages, and in the end goes before anyone
NEXT_SEGMENT_MARGIN = 3.0  # seconds of slack, beyond a segment's length, with which a listener lets a newcomer pass
WHOLE_FILE_SLACK = 30.0  # what a request with no deadline starts from, each time it is served
PREFIX_TOKENS = 2  # once a segment has sampled so many, its prefix is kept
SHORTAGE_SECONDS = 30.0  # for which pages count as short after a segment has had to wait for them


class Outcome(Enum):
    """Of one segment's LM step."""

    NOTHING = auto()  # it sampled no token, or its result is dropped
    TOKEN = auto()
    WITHHELD = auto()  # a token that the flow doesn't get
    END = auto()


NOTHING, TOKEN, WITHHELD, END = Outcome  # quicker to look up, as the states are


class Scheduler:
    def __init__(self, limits: Limits, clock: Callable[[], float], counters: Counters | None = None) -> None:
        self.counters = counters or Counters()
        self.lm = LmPlanner(limits, self.counters)
        self.wave = WavePlanner(limits, self.counters)
        self.pace = Pace(limits.paced)
        self._forecast, self._under_way = Forecast(limits, self.pace), 0
        self.width = limits.wave_batch  # segments of one whole file that run at once
        self._clock = clock
        self._requests: dict[RequestState, None] = {}
        self._orders = itertools.count()
        self._short_until = -math.inf

    def open(self, request: RequestState) -> None:
        request.served_at = self._clock()
        self._update(request)

    def append(self, segment: SegmentState) -> None:
        """One more segment for an open request, which may have run out of them."""
        segment.request.segments.append(segment)
        self._update(segment.request)

    def substitute(self, old: SegmentState, new: SegmentState) -> None:
        """In place of a segment that has made no audio. Like a preempted one, it keeps its turn."""
        new.order, segments = old.order, old.request.segments
        segments.insert(segments.index(old), new)
        self._finish(old)

    def close(self, request: RequestState) -> None:
        """On a cancel or an error. Memory that work in flight touches comes back when that work does."""
        while request.segments:
            self._finish(request.segments[0])

    def flush(self, keep: Hashable) -> None:
        """Frees the kept prefixes, and the prompts that no segment uses, but for `keep`."""
        self.lm.prefixes.make_room(self.lm.blocks.size)
        self.wave.flush(keep)

    def extend(self, segment: SegmentState, inputs: int, max_tokens: int, awaits_text: bool) -> None:
        """More text for a segment that awaits it: `inputs` more positions, and a new limit."""
        segment.move(WAITING)
        segment.inputs += inputs
        segment.max_tokens, segment.awaits_text = max_tokens, awaits_text
        self._update(segment.request)

    def _update(self, request: RequestState) -> None:
        """Stops the request's clock while only more text could give it audio, and starts it again after."""
        if request.segments:
            self._requests[request], first = None, request.segments[0]
            awaits_text = first.status is AWAITING_TEXT and not first.has_tokens_for(first.chunks_done)
        else:
            self._requests.pop(request, None)
            awaits_text = True
        if request.segments and not request.begun and request.asked_at is None:
            request.asked_at = self._clock()
        if awaits_text and request.awaiting_since is None:
            request.awaiting_since = self._clock()
        elif not awaits_text and request.awaiting_since is not None:
            waited, request.awaiting_since = self._clock() - request.awaiting_since, None
            request.served_at += waited
            if request.dry_at is not None:
                request.dry_at += waited

    def cache_use(self) -> dict[str, tuple[int, int]]:
        """Held, and in all. Any thread may ask."""
        return {
            "lm_slots": (self.lm.slots.size - self.lm.slots.free, self.lm.slots.size),
            "lm_blocks": (self.lm.held, self.lm.blocks.size),
            "flow_pages": (self.wave.held, self.wave.pages.size),
        }

    def page_share(self) -> float:
        """The flow's pages for each request while they are short, and otherwise infinity. Any thread may ask."""
        return self.wave.pages.size / max(1, len(self._requests)) if self._clock() < self._short_until else math.inf

    def waits(self, tickets: Sequence[float]) -> list[float]:
        """The seconds until each that waits begins, and then a newcomer; none if unknown. Any thread may ask.

        `tickets` are the times at which those that wait took their places. Some may still be on their way here.
        """
        return self._forecast.waits(list(self._requests), tickets, self._clock())

    @staticmethod
    def slack(request: RequestState, now: float) -> float:
        """Seconds until the request needs audio. Every kind falls with time, so none starves."""
        now = now if request.awaiting_since is None else request.awaiting_since
        waited = now - request.served_at
        if not request.live:
            return WHOLE_FILE_SLACK - waited
        if request.dry_at is None:
            return FIRST_CHUNK_MARGIN - max(0.0, waited - FIRST_CHUNK_PATIENCE)
        return request.dry_at - now

    def plan(self, lm_free: bool = True, wave_free: bool = True) -> Plan | None:
        """Work for one of the stages that are free: the one that the most urgent request is waiting for."""
        if not (lm_free or wave_free):
            return None
        now = self._clock()
        segments = self._candidates(now)
        if overflow := self._start_waiting(segments, now):
            return overflow
        started = [segment for segment in segments if segment.order is not None]
        self._under_way = len(started)
        chosen = self.pace.narrow(started, now)
        plan = self._plan_for(chosen, lm_free, wave_free, now)
        if plan is None and len(chosen) < len(started) and not any(s.lm_steps or s.wave_in_flight for s in chosen):
            plan = self._plan_for(started, lm_free, wave_free, now)  # they lack memory that the others hold
        return plan

    def _plan_for(self, segments: list[SegmentState], lm_free: bool, wave_free: bool, now: float) -> Plan | None:
        planners: list[LmPlanner | WavePlanner] = [self.wave] * wave_free
        planners += [self.lm] * lm_free
        if len(planners) == 2:
            first = next((s for s in segments if self.wave.can_run(s) or self.lm.can_run(s)), None)
            if first and not self.wave.can_run(first):
                planners.reverse()
        for planner in planners:
            if plan := planner.plan(segments, now):
                return plan
        return None

    def record_step(self, plan: LmPlan | WavePlan) -> None:
        """Its results are back."""
        self.pace.add(plan, now := self._clock())
        self._forecast.add_step(plan, now, self._under_way)
        (self.counters.lm_batch if isinstance(plan, LmPlan) else self.counters.wave_batch).add(len(plan.work))

    def _candidates(self, now: float) -> list[SegmentState]:
        """The segments that may run, most urgent first."""
        slack = self.slack
        requests = sorted([s for s in self._requests if not s.paused], key=lambda s: slack(s, now))
        # A wider batch is a slower step, which someone who is listening would pay for.
        listening = any(request.live and request.awaiting_since is None for request in requests)
        segments: list[SegmentState] = []
        later: list[SegmentState] = []
        for request in requests:
            segments.append(first := request.segments[0])
            # The LM starts a request's next segment while the flow finishes the one before.
            if overlaps := first.status is DRAINING and len(request.segments) > 1:
                segments.append(request.segments[1])
            leads = request.rollout and first.sampled < PREFIX_TOKENS  # the other takes will copy its input
            if not (request.live or listening or leads):
                later += itertools.islice(request.segments, 1 + overlaps, self.width)
        return segments + later

    def _start_waiting(self, segments: list[SegmentState], now: float) -> Overflow | None:
        """The preempted first, then listeners' next segments, then by urgency. Nobody passes one that doesn't fit."""
        waiting = [segment for segment in segments if segment.status is WAITING]
        if not waiting:
            return None
        started = [segment for segment in segments if segment.order is not None]
        has_time = True
        for segment in sorted(waiting, key=lambda s: (s.rank, not self._is_due(s, now))):
            request = segment.request
            if request.live and not request.begun:
                has_time = has_time and self.pace.can_start(
                    request, {s.request for s in segments if is_heard(s.request, now)}
                )
                if not has_time:  # nor for those behind it, or slower ones would pass it for ever
                    continue
            if self.lm.too_long(segment):
                return Overflow(segment, "LM")
            working = [s for s in started if s.status is not AWAITING_TEXT and (segment.spare or not s.spare)]
            if segment.order is None and working and not self.wave.fits([*working, segment]):
                if not segment.spare:
                    self._short_until = now + SHORTAGE_SECONDS
                break
            if segment.inputs and not self.lm.allocate(segment):
                break
            segment.move(READY if segment.inputs else DRAINING)
            if segment.order is None:
                segment.order = next(self._orders)
                started.append(segment)
            if not request.begun:
                request.begun = True
                if self.pace.keeps_up(request.speed if request.live else 1):
                    request.served_at = now  # its wait in the queue gives it no claim on those who are playing
                request.on_begin()
        return None

    def _is_due(self, segment: SegmentState, now: float) -> bool:
        """Whether a listener that can be fed could run dry, were a newcomer to take its place for a segment as long."""
        request = segment.request
        if not (request.live and request.begun and self.pace.keeps_up(request.speed)):
            return False
        seconds = segment.expected_tokens / CHUNK_TOKENS / request.speed
        return (request.dry_at or now) < now + seconds + NEXT_SEGMENT_MARGIN

    def finish_lm(self, work: LmWork, outcome: Outcome) -> None:
        segment = work.segment
        segment.lm_steps -= 1
        if work.saves:
            self.lm.prefixes.settle(segment.prefix, sound=outcome is not NOTHING)
        if segment.status is RUNNING:
            if outcome is TOKEN:
                segment.sampled += 1
                segment.spoken += 1
            elif outcome is WITHHELD:
                segment.sampled += 1
            at_limit = segment.sampled == segment.max_tokens
            if outcome is END or (at_limit and not segment.awaits_text):
                segment.move(DRAINING)
            elif at_limit:
                segment.move(AWAITING_TEXT)
                self.lm.release_slot(segment)
                self._update(segment.request)
            elif not segment.lm_steps:
                segment.move(READY)
        if segment.status is not RUNNING:
            self._release(segment)

    def finish_wave(self, work: WaveWork, seconds: float | None) -> None:
        """`seconds` is how long the delivered audio plays, or None where the chunk failed."""
        segment, request = work.segment, work.segment.request
        self.wave.finish(work, seconds is not None)
        self.delivered(request, seconds or 0)
        if work.last and seconds is not None and segment.status is DRAINING:
            self._forecast.add_segment(segment)
            self._finish(segment)
        self._update(request)
        self._release(segment)

    def finish_unvoiced(self, segment: SegmentState) -> None:
        """Its LM has ended, and it wants no audio."""
        segment.request.served_at = self._clock()
        self._forecast.add_segment(segment)
        self._finish(segment)

    def delivered(self, request: RequestState, seconds: float) -> None:
        """Its reader has got audio that plays for so long."""
        if seconds:
            request.served_at = now = self._clock()
            self._count(request, now, seconds)
            # A player that ran dry has waited, so the lost time is not owed to it.
            request.dry_at = max(now, request.dry_at or now) + seconds

    def _count(self, request: RequestState, now: float, seconds: float) -> None:
        self.counters.audio_seconds += seconds
        request.deliveries += 1
        if request.live and request.dry_at is None:
            if request.asked_at is not None:  # a text with no words never asks
                self.counters.first_audio.add(now - request.asked_at)
        elif request.live and now > (request.dry_at or 0):
            self.counters.underruns += 1

    def _finish(self, segment: SegmentState) -> None:
        segment.move(FINISHED)
        segment.request.segments.remove(segment)
        self._update(segment.request)
        self._release(segment)

    def _release(self, segment: SegmentState) -> None:
        if segment.status in (DRAINING, FINISHED) and not segment.lm_steps:
            self.lm.release(segment)
        if segment.status is FINISHED and not segment.wave_in_flight:
            self.wave.release(segment)
