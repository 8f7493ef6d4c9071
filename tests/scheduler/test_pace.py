"""Admission by measured speed, on a simulated device and clock."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from cosyserve.scheduler.plans import Limits, LmPlan
from cosyserve.scheduler.scheduler import Outcome, Scheduler
from cosyserve.scheduler.states import RequestState, SegmentState
from tests.support import all_returned

LIMITS = Limits(64, 4096, 32, 512, 2048, 32, paced=True)
SECONDS = 5  # of audio in a request


class Device:
    """A second of audio for each of N streams takes slowness * (0.15 + 0.05 N) seconds."""

    def __init__(self, limits=LIMITS, slowness=1):
        self.now, self.slowness = 0.0, slowness
        self.unsent = Counter()
        self.scheduler = Scheduler(limits, lambda: self.now)
        self.counters, self.widest, self.streams = self.scheduler.counters, 0, []

    def add(self, live=True, seconds=SECONDS, segments=1):
        self.streams.append(stream := RequestState(live))
        self.scheduler.open(stream)
        for _ in range(segments):
            self.scheduler.append(SegmentState(stream, "voice", 85, 100, 25 * seconds, 25 * seconds))
        return stream

    def step(self):
        if (plan := self.scheduler.plan()) is None:
            assert not any(stream.segments for stream in self.streams), "it idles with work to do"
            return False
        if isinstance(plan, LmPlan):
            inputs = sum(work.count - 1 for work in plan.work)
            self.now += self.slowness * (0.005 + 0.0005 * len(plan.work) + 0.0001 * inputs)
            self.widest = max(self.widest, len(plan.work))
            self.scheduler.record_step(plan)
            for work in plan.work:
                self.scheduler.finish_lm(work, Outcome.NOTHING if work.position is None else Outcome.TOKEN)
        else:
            self.now += self.slowness * (0.025 + 0.0375 * len(plan.work))
            self.scheduler.record_step(plan)
            for work in plan.work:
                seconds = 0.52 if work.segment.chunks_done == 0 else 0.48 if work.last else 1
                self.unsent[work.segment] += seconds * work.emits
                self.scheduler.finish_wave(
                    work, 0 if self.scheduler.pace.holds_back(work) else self.unsent.pop(work.segment)
                )
        return True

    def finish(self):
        while self.step():
            pass
        assert all_returned(self.scheduler)

    def warm(self):
        self.add()
        self.finish()
        return self


def overloaded(limits, whole_files=0.0, **shape):
    """Three times the 16 audio seconds a second that 16 streams get, into a queue of 64."""
    device, rng, due = Device(limits).warm(), random.Random(0), 0.0
    while device.now < 30:
        while due <= device.now:
            due += rng.expovariate(3 * 16 / SECONDS)
            if sum(not stream.begun for stream in device.streams) < 64:
                device.add(live=rng.random() >= whole_files, **shape)
        if not device.step():
            device.now = due
    return device


@pytest.mark.parametrize("whole_files", [0, 0.3])
def test_at_three_times_capacity_no_listener_runs_dry(whole_files):
    device = overloaded(LIMITS, whole_files)
    assert device.counters.underruns == 0
    assert device.counters.audio_seconds / device.now > 0.7 * 16


@pytest.mark.parametrize("seconds", [1, 2, 3])
def test_nor_where_short_segments_join_and_two_steps_make_one_second(seconds):
    device = overloaded(LIMITS, seconds=seconds, segments=6)
    assert device.counters.underruns == 0
    assert device.counters.audio_seconds / device.now > 0.7 * 16 * seconds / (seconds + 1)


def test_nor_where_those_segments_are_written_only_once_the_request_has_begun():
    device = Device().warm()
    unwritten = {device.add(seconds=1): 5 for _ in range(64)}
    while device.step():
        for stream, left in unwritten.items():
            if left and stream.begun and len(stream.segments) < 2:
                device.scheduler.append(SegmentState(stream, "voice", 85, 100, 25, 25))
                unwritten[stream] -= 1
    assert not any(unwritten.values())
    assert device.counters.underruns == 0


@pytest.mark.parametrize(("seconds", "segments"), [(2, 2), (3, 2), (5, 3), (15, 4)])
def test_nor_where_a_newcomer_wants_the_lm_slot_that_a_listener_frees_between_segments(seconds, segments):
    device = overloaded(replace(LIMITS, lm_slots=4), seconds=seconds, segments=segments)
    assert device.counters.underruns == 0
    assert sum(stream.begun for stream in device.streams) > 4 + 1


def test_without_pacing_they_do():
    assert overloaded(replace(LIMITS, paced=False)).counters.underruns > 50


def test_a_burst_does_not_starve_a_stream_that_has_only_its_first_chunk():
    device = Device().warm()
    first = device.add()
    while first.dry_at is None:
        device.step()
    for number in range(40):
        device.add(live=number % 2 == 0)
    device.finish()
    assert device.counters.underruns == 0


def test_a_spell_of_wide_batches_does_not_pass_for_a_slow_machine():
    device = Device().warm()
    for _ in range(32):
        device.add(live=False, seconds=12)
    while device.now < 15:
        device.step()
    for _ in range(30):
        device.add()
    device.finish()
    assert device.counters.underruns == 0


def test_a_machine_slower_than_real_time_batches_everyone():
    device = Device(slowness=10).warm()
    for _ in range(12):
        device.add()
    device.finish()
    assert device.widest == 12


def test_long_streams_that_are_far_ahead_let_a_newcomer_in():
    device = Device(slowness=2).warm()
    long = [device.add(seconds=200) for _ in range(4)]
    newcomer = device.add()
    while newcomer.segments:
        device.step()
    assert all(stream.segments for stream in long)


def test_narrow_batches_cannot_deadlock_on_memory():
    device = Device(replace(LIMITS, lm_slots=3, lm_blocks=12, flow_pages=14), slowness=4).warm()
    for number in range(10):
        device.add(live=number % 3 > 0)
    device.finish()
    assert device.counters.audio_seconds == pytest.approx(11 * SECONDS)
