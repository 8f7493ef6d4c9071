"""Admission, deadlines and the bookkeeping of results. The two planners hold the memory."""

import itertools
import math
from collections.abc import Callable
from enum import Enum, auto

from cosyserve.scheduler.lm import LmPlanner
from cosyserve.scheduler.pace import Pace, is_heard
from cosyserve.scheduler.plans import Limits, LmPlan, LmWork, Overflow, Plan, WavePlan, WaveWork
from cosyserve.scheduler.states import DRAINING, FINISHED, READY, RUNNING, STOPPED, WAITING, Segment, Stream
from cosyserve.scheduler.stats import Counters
from cosyserve.scheduler.wave import WavePlanner

FIRST_CHUNK_MARGIN = 0.3  # seconds: a playing stream with less slack goes before a first chunk
FIRST_CHUNK_PATIENCE = 2.0  # after this long a first chunk ages, and in the end goes before anyone
WHOLE_FILE_SLACK = 30.0  # what a job with no deadline starts from, each time it is served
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
        self.queue: set[Stream] = set()  # those that have text, and have not begun
        self.width = limits.wave_batch  # segments of one whole file that run at once
        self._clock = clock
        self._streams: dict[Stream, None] = {}
        self._tickets = itertools.count()
        self._short_until = -math.inf

    def open(self, stream: Stream) -> None:
        stream.served_at = self._clock()
        self._update(stream)

    def append(self, segment: Segment) -> None:
        """One more segment for an open stream, which may have run out of them."""
        segment.stream.segments.append(segment)
        self._update(segment.stream)

    def close(self, stream: Stream) -> None:
        """On a cancel or an error. Memory that work in flight touches comes back when that work does."""
        while stream.segments:
            self._finish(stream.segments[0])

    def extend(self, segment: Segment, inputs: int, max_tokens: int, awaits_text: bool) -> None:
        """More text for a STOPPED segment: `inputs` more positions, and a new limit."""
        segment.move(WAITING)
        segment.inputs += inputs
        segment.max_tokens, segment.awaits_text = max_tokens, awaits_text
        self._update(segment.stream)

    def _update(self, stream: Stream) -> None:
        """Stops the stream's clock while only more text could give it audio, and starts it again after."""
        if stream.segments:
            self._streams[stream], first = None, stream.segments[0]
            awaits_text = first.state is STOPPED and not first.has_tokens_for(first.chunks_done)
        else:
            self._streams.pop(stream, None)
            awaits_text = True
        if stream.segments and not stream.begun:
            self.queue.add(stream)
            stream.asked_at = self._clock() if stream.asked_at is None else stream.asked_at
        else:
            self.queue.discard(stream)
        if awaits_text and stream.stopped_at is None:
            stream.stopped_at = self._clock()
        elif not awaits_text and stream.stopped_at is not None:
            waited, stream.stopped_at = self._clock() - stream.stopped_at, None
            stream.served_at += waited
            if stream.dry_at is not None:
                stream.dry_at += waited

    @property
    def all_returned(self) -> bool:
        """No stream is open, and every slot, block and page is back."""
        return not self._streams and not any(held for held, _ in self.cache_use().values())

    def cache_use(self) -> dict[str, tuple[int, int]]:
        """Held, and in all. Any thread may ask."""
        return {
            "lm_slots": (self.lm.slots.size - self.lm.slots.free, self.lm.slots.size),
            "lm_blocks": (self.lm.held, self.lm.blocks.size),
            "flow_pages": (self.wave.held, self.wave.pages.size),
        }

    def page_share(self) -> float:
        """The flow's pages for each stream while they are short, and otherwise infinity. Any thread may ask."""
        return self.wave.pages.size / max(1, len(self._streams)) if self._clock() < self._short_until else math.inf

    @staticmethod
    def slack(stream: Stream, now: float) -> float:
        """Seconds until the stream needs audio. Every kind falls with time, so none starves."""
        now = now if stream.stopped_at is None else stream.stopped_at
        waited = now - stream.served_at
        if not stream.live:
            return WHOLE_FILE_SLACK - waited
        if stream.dry_at is None:
            return FIRST_CHUNK_MARGIN - max(0.0, waited - FIRST_CHUNK_PATIENCE)
        return stream.dry_at - now

    def plan(self, lm_free: bool = True, wave_free: bool = True) -> Plan | None:
        """Work for one of the stages that are free: the one that the most urgent stream is waiting for."""
        now = self._clock()
        segments = self._candidates(now)
        if overflow := self._admit(segments, now):
            return overflow
        admitted = [segment for segment in segments if segment.ticket is not None]
        chosen = self.pace.narrow(admitted, now)
        plan = self._plan_for(chosen, lm_free, wave_free, now)
        if plan is None and len(chosen) < len(admitted) and not any(s.lm_steps or s.wave_in_flight for s in chosen):
            plan = self._plan_for(admitted, lm_free, wave_free, now)  # they lack memory that the others hold
        return plan

    def _plan_for(self, segments: list[Segment], lm_free: bool, wave_free: bool, now: float) -> Plan | None:
        planners: list[LmPlanner | WavePlanner] = [self.wave] * wave_free
        planners += [self.lm] * lm_free
        if len(planners) == 2:
            first = next((s for s in segments if self.wave.can_run(s) or self.lm.can_run(s)), None)
            if first and not self.wave.can_run(first):
                planners.reverse()
        return next((plan for planner in planners if (plan := planner.plan(segments, now))), None)

    def time(self, plan: LmPlan | WavePlan) -> None:
        """Its results are back."""
        self.pace.add(plan, self._clock())
        (self.counters.lm_batch if isinstance(plan, LmPlan) else self.counters.wave_batch).add(len(plan.work))

    def _candidates(self, now: float) -> list[Segment]:
        """The segments that may run, most urgent first."""
        slack = self.slack
        streams = sorted([s for s in self._streams if not s.paused], key=lambda s: slack(s, now))
        # A wider batch is a slower step, which someone who is listening would pay for.
        listening = any(stream.live and stream.stopped_at is None for stream in streams)
        segments: list[Segment] = []
        later: list[Segment] = []
        for stream in streams:
            segments.append(first := stream.segments[0])
            # The LM starts a stream's next segment while the flow finishes the one before.
            if overlaps := first.state is DRAINING and len(stream.segments) > 1:
                segments.append(stream.segments[1])
            if not (stream.live or listening):
                later += itertools.islice(stream.segments, 1 + overlaps, self.width)
        return segments + later

    def _admit(self, segments: list[Segment], now: float) -> Overflow | None:
        """Those that were preempted first, then new ones by urgency. Nobody passes one that doesn't fit."""
        waiting = [segment for segment in segments if segment.state is WAITING]
        if not waiting:
            return None
        admitted = [segment for segment in segments if segment.ticket is not None]
        heard = {s.stream for s in segments if is_heard(s.stream, now)}
        has_time = self.pace.has_time(heard)
        for segment in sorted(waiting, key=lambda s: s.rank):
            stream = segment.stream
            if stream.live and not stream.begun and not has_time:
                continue
            if self.lm.too_long(segment):
                return Overflow(segment, "LM")
            working = [s for s in admitted if s.state is not STOPPED and (segment.spare or not s.spare)]
            if segment.ticket is None and working and not self.wave.fits([*working, segment]):
                if not segment.spare:
                    self._short_until = now + SHORTAGE_SECONDS
                break
            if segment.inputs and not self.lm.admit(segment):
                break
            segment.move(READY if segment.inputs else DRAINING)
            if segment.ticket is None:
                segment.ticket = next(self._tickets)
                admitted.append(segment)
            if not stream.begun:
                stream.begun = True
                heard |= {stream} if stream.live else set()
                has_time = self.pace.has_time(heard)
                if self.pace.keeps_up:  # its wait in the queue gives it no claim on those who are playing
                    stream.served_at = now
                self.queue.discard(stream)
        return None

    def finish_lm(self, work: LmWork, outcome: Outcome) -> None:
        segment = work.segment
        segment.lm_steps -= 1
        if work.saves:
            self.lm.prefixes.settle(segment.prefix, sound=outcome is not NOTHING)
        if segment.state is RUNNING:
            if outcome is TOKEN:
                segment.sampled += 1
                segment.spoken += 1
            elif outcome is WITHHELD:
                segment.sampled += 1
            at_limit = segment.sampled == segment.max_tokens
            if outcome is END or (at_limit and not segment.awaits_text):
                segment.move(DRAINING)
            elif at_limit:
                segment.move(STOPPED)
                self.lm.release_slot(segment)
                self._update(segment.stream)
            elif not segment.lm_steps:
                segment.move(READY)
        if segment.state is not RUNNING:
            self._release(segment)

    def finish_wave(self, work: WaveWork, seconds: float | None) -> None:
        """`seconds` is how long the delivered audio plays, or None where the chunk failed."""
        segment, stream = work.segment, work.segment.stream
        self.wave.finish(work, seconds is not None)
        if seconds:
            stream.served_at = now = self._clock()
            self._count(stream, now, seconds)
            # A player that ran dry has waited, so the lost time is not owed to it.
            stream.dry_at = max(now, stream.dry_at or now) + seconds
        if work.last and seconds is not None and segment.state is DRAINING:
            self._finish(segment)
        self._update(stream)
        self._release(segment)

    def _count(self, stream: Stream, now: float, seconds: float) -> None:
        self.counters.audio_seconds += seconds
        stream.deliveries += 1
        if stream.live and stream.dry_at is None:
            self.counters.first_audio.add(now - (stream.asked_at or 0))
        elif stream.live and now > (stream.dry_at or 0):
            self.counters.underruns += 1

    def _finish(self, segment: Segment) -> None:
        segment.move(FINISHED)
        segment.stream.segments.remove(segment)
        self._update(segment.stream)
        self._release(segment)

    def _release(self, segment: Segment) -> None:
        if segment.state in (DRAINING, FINISHED) and not segment.lm_steps:
            self.lm.release(segment)
        if segment.state is FINISHED and not segment.wave_in_flight:
            self.wave.release(segment)
