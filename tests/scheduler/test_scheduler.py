"""The scheduler alone, against a simulated device and clock."""

import itertools
import math
import random
from collections import Counter, deque
from dataclasses import replace

import pytest

from cosyserve.scheduler.plans import Limits, LmPlan, Overflow, WavePlan
from cosyserve.scheduler.scheduler import Outcome, Scheduler
from cosyserve.scheduler.states import TRANSITIONS, IllegalTransitionError, RequestState, SegmentState, Status
from tests.support import all_returned

LIMITS = Limits(lm_slots=4, lm_blocks=64, block_size=16, step_tokens=64, flow_pages=64, wave_batch=1)


class World:
    """Runs plans on caches that remember who wrote what, and checks every read against that."""

    def __init__(self, limits, rng=None):
        self.now, self.rng, self.limits = 0.0, rng or random.Random(0), limits
        self.scheduler = Scheduler(limits, lambda: self.now)
        self.lm_flights, self.wave_flights = deque(), deque()
        self.positions, self.pages = {}, {}
        self.lengths, self.heard, self.segments, self.closed = {}, {}, {}, set()
        self.spoiled = set()  # segments that write NaN, and so get no valid token
        self.events = Counter()

    def arrive(self, *lengths, live=True, prompt=0, inputs=8, **options):
        stream = RequestState(live)
        for length in lengths:
            sizes = {"max_tokens": length + self.rng.choice([0, 9]), "expected_tokens": length // 2}
            segment = SegmentState(stream, prompt, prompt, inputs, spoken=0 if inputs else length, **sizes | options)
            self.lengths[segment] = length
            stream.segments.append(segment)
        self.segments[stream], self.heard[stream] = list(stream.segments), []
        self.scheduler.open(stream)
        return stream

    def close(self, stream):
        self.closed.add(stream)
        self.scheduler.close(stream)

    def start(self):
        plan = self.scheduler.plan(len(self.lm_flights) < 2, not self.wave_flights)
        if isinstance(plan, Overflow):
            self.events["overflow"] += 1
            self.close(plan.segment.request)
        elif isinstance(plan, LmPlan):
            assert sum(work.count for work in plan.work) <= self.limits.step_tokens
            assert len({work.segment.slot for work in plan.work} - {None}) == len(plan.work)
            for work in plan.work:
                self._copy(work)
            for work in plan.work:
                segment = work.segment
                self.events["recomputed LM"] += work.start <= len(segment.prefix) and segment.sampled > 0
                for position in range(work.start, work.start + work.count):
                    content = "NaN" if segment in self.spoiled else self._input(segment, position)
                    self.positions[self._place(segment.blocks, position)] = content
            self.lm_flights.append([(work, list(work.segment.blocks)) for work in plan.work])
        elif isinstance(plan, WavePlan):
            assert len(plan.work) <= self.limits.wave_batch
            for work in plan.work:
                self.events["recomputed flow"] += not work.emits and not work.prompt
                self.pages.update({page: self._content(work, work.chunk) for page in work.pages[-1:]})
            self.wave_flights.append(plan.work)
        return plan

    def _copy(self, work):
        if work.copies:
            self.events["saved" if work.saves else "restored"] += 1
            self.events["saved NaN"] += work.saves and work.segment in self.spoiled
            self.events["restored after preemption"] += not work.saves and work.segment.sampled > 0
        for (source, target), offset in itertools.product(work.copies, range(self.limits.block_size)):
            self.positions[target, offset] = self.positions.get((source, offset))

    def _input(self, segment, position):
        return segment.prefix if position < len(segment.prefix) else segment, position

    def _place(self, blocks, position):
        return blocks[position // self.limits.block_size], position % self.limits.block_size

    def _content(self, work, chunk):
        return work.segment.prompt if chunk < work.segment.shared_chunks else work.segment, chunk

    def finish_lm(self, fails=lambda: False):
        for work, blocks in self.lm_flights.popleft():
            segment, outcome = work.segment, Outcome.NOTHING
            shared = min(len(segment.prefix), work.start + work.count)
            for position in (*range(shared), *range(shared, work.start + work.count, 3)):
                content = self.positions[self._place(blocks, position)]
                assert content == self._input(segment, position) or (segment in self.spoiled and content == "NaN")
            if fails() or (segment in self.spoiled and work.position is not None):
                self.close(segment.request)
            elif work.position is not None and segment.status is Status.RUNNING:
                assert work.position == segment.sampled, "sampled twice, or skipped"
                silent = work.position % 7 == 6
                outcome = (
                    Outcome.END
                    if work.position == self.lengths[segment]
                    else Outcome.WITHHELD
                    if silent
                    else Outcome.TOKEN
                )
            self.scheduler.finish_lm(work, outcome)

    def finish_wave(self, fails=lambda: False):
        for work in self.wave_flights.popleft():
            assert [self.pages[page] for page in work.pages] == [self._content(work, c) for c in range(len(work.pages))]
            assert len(work.pages) == (work.chunk + 1 if work.segment.paged else 0)
            if failed := fails():
                self.close(work.segment.request)
            elif work.emits:
                self.heard[work.segment.request].append((work.segment, work.chunk))
            self.scheduler.finish_wave(work, None if failed else float(work.emits))

    def step(self):
        """As a CPU does it: one plan, run to its end."""
        plan = self.start()
        if self.lm_flights:
            self.finish_lm()
        if self.wave_flights:
            self.finish_wave()
        return plan

    def served(self):
        """The stream that gets the next chunk."""
        while not isinstance(plan := self.step(), WavePlan):
            assert plan
        return plan.work[0].segment.request


def simulate(seed):
    rng = random.Random(seed)
    world = World(Limits(rng.randint(1, 5), rng.randint(8, 20), 16, 24, rng.randint(7, 14), rng.randint(1, 4)), rng)

    def give_text(chance):
        for stream in world.segments:
            if stream.segments and rng.random() < chance:
                for segment in [s for s in stream.segments if s.status is Status.AWAITING_TEXT]:
                    world.events["stopped"] += 1
                    world.scheduler.extend(segment, 0, segment.max_tokens + 15, rng.random() < 0.6)

    for _ in range(1500):
        world.now += rng.expovariate(30)
        luck, streams = rng.random(), [stream for stream in world.segments if stream.segments]
        if luck < 0.012:
            kinds = [{}, {}, {}, {"inputs": 0}, {"paged": False}, {"awaits_text": True, "max_tokens": 15}]
            options = {"inputs": rng.randint(1, 60), "live": rng.random() < 0.7, "prompt": rng.choice([0, 26, 53, 85])}
            options |= rng.choice(kinds)
            if options["inputs"]:
                options["prefix"] = (rng.randrange(2),) * rng.choice([0, 5, 16, 21])
                options["inputs"] = max(options["inputs"], len(options["prefix"]) + 1)
            stream = world.arrive(*(rng.randint(1, 130) for _ in range(rng.randint(1, 3))), **options)
            world.spoiled |= {segment for segment in stream.segments if rng.random() < 0.04}
        elif luck < 0.014 and streams:
            world.close(rng.choice(streams))
        elif luck < 0.024 and streams:
            rng.choice(streams).paused ^= True
        elif luck < 0.4 and world.lm_flights:
            world.finish_lm(lambda: rng.random() < 0.001)
        elif luck < 0.55 and world.wave_flights:
            world.finish_wave(lambda: rng.random() < 0.01)
        else:
            give_text(0.05)
            world.start()

    while world.lm_flights:
        world.finish_lm()
    while world.wave_flights:
        world.finish_wave()
    for wake in (False, True):  # those who read finish first, whatever the paused ones hold
        for stream in world.segments:
            stream.paused &= not wake
        for steps in itertools.count():
            if not any(stream.segments and not stream.paused for stream in world.segments):
                break
            world.now += 0.05
            give_text(1)
            assert world.step(), "idle with work to do"
            assert steps < 20000, "no progress"
    assert all_returned(world.scheduler)
    world.scheduler.lm.prefixes.make_room(world.limits.lm_blocks)
    assert world.scheduler.lm.blocks.free == world.limits.lm_blocks
    for stream, segments in world.segments.items():
        chunks = [(s, s.shared_chunks + i) for s in segments for i in range(s.own_chunks(s.spoken))]
        heard = world.heard[stream]
        if not stream.live:  # its segments run side by side, and the loop puts their audio in order
            heard.sort(key=lambda chunk: segments.index(chunk[0]))
            chunks = [chunk for chunk in chunks if chunk in heard or stream not in world.closed]
        assert heard == (chunks[: len(heard)] if stream in world.closed else chunks)
    return world.events


def test_arrivals_cancels_errors_and_scarce_memory():
    events = Counter()
    for seed in range(150):
        try:
            events += simulate(seed)
        except Exception as error:
            raise AssertionError(f"with seed {seed}") from error
    assert all(events[kind] > 5 for kind in ("recomputed LM", "recomputed flow", "stopped", "overflow")), events
    assert all(events[kind] > 5 for kind in ("saved", "saved NaN", "restored", "restored after preemption")), events


@pytest.mark.parametrize(("before", "after"), sorted(set(itertools.product(Status, Status)) - TRANSITIONS, key=str))
def test_a_move_outside_the_table_raises(before, after):
    with pytest.raises(IllegalTransitionError):
        SegmentState(RequestState(True), 0, 0, 1, 1, 1, status=before).move(after)


def test_least_slack_runs_first_and_a_stream_far_ahead_is_never_left_idle():
    world = World(LIMITS)
    ahead = world.arrive(500, inputs=0)
    assert [world.served() for _ in range(4)] == [ahead] * 4
    behind = world.arrive(500, inputs=0)
    world.now += 0.5
    assert [world.served() for _ in range(6)] == [behind] * 4 + [ahead, behind]


@pytest.mark.parametrize(("elapsed", "first_chunk_wins"), [(0.2, True), (0.9, False)])
def test_a_first_chunk_is_urgent_unless_a_playing_stream_would_run_dry(elapsed, first_chunk_wins):
    world = World(LIMITS)
    playing = world.arrive(500, inputs=0)
    world.served()
    world.now += elapsed
    new = world.arrive(500, inputs=0)
    assert world.served() is (new if first_chunk_wins else playing)


def test_a_whole_file_yields_to_live_streams():
    world = World(LIMITS)
    whole, live = world.arrive(250, inputs=0, live=False), world.arrive(250, inputs=0)
    assert [world.served() for _ in range(11)] == [live] * 10 + [whole]


@pytest.mark.parametrize("live", [True, False])
def test_a_machine_slower_than_real_time_still_serves_everyone(live):
    world = World(replace(LIMITS, lm_slots=2))
    busy = [world.arrive(*[100] * 50) for _ in range(3)]
    world.served()
    late = world.arrive(30, live=live)
    while late.segments:
        world.now += 2
        world.served()
        assert world.now < 200
    assert all(stream.segments and world.heard[stream] for stream in busy)


def test_the_clock_stops_while_a_stream_awaits_text():
    world = World(LIMITS)
    stream = world.arrive(500, max_tokens=40, awaits_text=True)
    while world.step():
        pass
    segment = stream.segments[0]
    assert (segment.status, segment.slot, world.scheduler.slack(stream, world.now)) == (Status.AWAITING_TEXT, None, 1)
    world.now += 60
    world.scheduler.extend(segment, 5, 55, False)
    assert world.scheduler.slack(stream, world.now) == 1
    (work,) = world.start().work
    assert (work.start, work.count) == (47, 6), "its cache was kept"


def test_admission_reserves_pages_for_the_expected_length_and_counts_a_prompt_once():
    world = World(replace(LIMITS, flow_pages=9))
    streams = [world.arrive(400, prompt=78, expected_tokens=70) for _ in range(3)]
    world.start()
    assert [stream.segments[0].status for stream in streams] == [Status.READY, Status.READY, Status.WAITING]


def test_the_clock_stops_between_sentences_and_before_the_first():
    world = World(LIMITS)
    stream = world.arrive()
    for slack in (0.3, 2):
        world.now += 60
        world.scheduler.append(SegmentState(stream, 0, 0, 0, 0, 0, spoken=50))
        assert world.scheduler.slack(stream, world.now) == slack
        while world.step():
            pass


def test_the_clock_runs_while_a_parked_segment_still_has_audio_to_make():
    world = World(LIMITS)
    stream = world.arrive(500, max_tokens=40, awaits_text=True)
    while world.scheduler.lm.can_run(stream.segments[0]) or not stream.segments[0].sampled:
        world.lm_flights.append([(work, []) for work in world.scheduler.plan(wave_free=False).work])
        world.scheduler.finish_lm(world.lm_flights.pop()[0][0], Outcome.TOKEN)
    assert (stream.segments[0].status, stream.awaiting_since) == (Status.AWAITING_TEXT, None)
    world.served()
    assert stream.awaiting_since is not None


def test_a_whole_files_batch_gives_way_at_once_to_a_listener():
    world = World(replace(LIMITS, wave_batch=4, flow_pages=16))
    whole = world.arrive(*[200] * 6, live=False)
    assert len(world.step().work) == 4, "every slot and page is spoken for"
    live = world.arrive(60)
    assert live.segments[0] in [work.segment for work in world.step().work]
    while live.segments:
        assert len(world.step().work) <= 2
    assert len(whole.segments) == 6
    assert len(world.step().work) > 1


def test_leaks_the_prompts_of_one_off_voices_level_off():
    world = World(replace(LIMITS, flow_pages=1000))
    for number in range(100):
        stream = world.arrive(5, inputs=0, prompt=53)
        stream.segments[0].prompt = number
        while world.step():
            pass
    assert world.scheduler.wave.pages.free == 1000 - 2 * 16


def first_start(world, prefix):
    """Where a new request with this prefix begins. It is then run to its end."""
    world.arrive(5, inputs=len(prefix) + 1, prefix=prefix)
    start = world.step().work[0].start
    while world.step():
        pass
    return start


def test_kept_prefixes_are_bounded_and_the_least_recently_used_goes():
    world = World(replace(LIMITS, lm_blocks=16))
    starts = [first_start(world, (name,) * 20) for name in "abacab"]
    assert starts == [0, 0, 20, 0, 20, 0]
    assert (world.scheduler.lm.blocks.free, world.scheduler.cache_use()["lm_blocks"]) == (12, (0, 16))


def test_a_kept_prefix_is_evicted_before_any_segment():
    world = World(replace(LIMITS, lm_blocks=8))
    first_start(world, (1,) * 20)
    parked = world.arrive(500, inputs=20, max_tokens=5, awaits_text=True)
    while world.step():
        pass
    world.arrive(5, inputs=85)
    while world.step():
        pass
    assert (len(parked.segments[0].blocks), world.scheduler.counters.lm_preemptions) == (2, 0)
    assert first_start(world, (1,) * 20) == 0


def test_a_prefix_whose_request_is_cancelled_while_it_is_saved_is_not_kept():
    world = World(LIMITS)
    stream = world.arrive(50, prefix=(1,) * 5)
    assert [world.start().work[0].saves for _ in range(2)] == [False, True]
    world.close(stream)
    world.finish_lm()
    world.finish_lm()
    assert world.scheduler.lm.blocks.free == LIMITS.lm_blocks
    assert first_start(world, (1,) * 5) == 0


@pytest.mark.parametrize(("live", "share"), [(True, 4.5), (False, math.inf)], ids=["two streams", "one whole file"])
def test_pages_count_as_short_for_a_while_after_a_stream_has_waited_for_them(live, share):
    world = World(replace(LIMITS, flow_pages=9, wave_batch=4))
    world.arrive(*[400] * (1 if live else 3), live=live, expected_tokens=150)
    world.step()
    assert world.scheduler.page_share() == math.inf
    if live:
        world.arrive(400, expected_tokens=150)
    world.step()
    assert world.scheduler.page_share() == share
    world.now += 31
    assert world.scheduler.page_share() == math.inf
