"""Pace at other speeds, the limit on waiting, and what the simulator has found, each on a simulated device."""

import json
import statistics
from dataclasses import replace

import pytest

from benchmarks.simulation import sizing
from benchmarks.simulation.client import Client, Script, prompt_of
from benchmarks.simulation.device import StepTimes
from benchmarks.simulation.engine import Setup, SimulatedEngine
from benchmarks.simulation.sizing import CONFIG, CPU, GPU, H100, Load, Speaking
from cosyserve.errors import CapacityError, OverloadedError
from cosyserve.frontend.request import Request, Segment
from cosyserve.scheduler.pace import Pace
from tests.support import sampling

TIMES = StepTimes(0.005, 0.0005, 0.025, 0.0375, overlap=False)  # a round for N streams takes 0.15 + 0.05 N seconds
CAPACITY = 14  # audio seconds a second
SLOW = StepTimes(0.05, 0.005, 0.25, 0.375, overlap=False)
SECONDS = (3, 5, 7)


def warm(times=TIMES, speeds=(1,), limits=CPU, **options):
    load = Load(SimulatedEngine(Setup(limits, times, CONFIG, **options)), Speaking(SECONDS, speeds, inputs=20))
    load.warm_up()
    return load


def crowded(speeds):
    load = warm(speeds=speeds, limits=replace(CPU, lm_slots=32))
    load.closed(32)
    load.engine.run(25)
    return load


@pytest.mark.parametrize("speeds", [(2,), (1, 1, 2), (0.5, 1, 2)], ids=str)
def test_faster_listeners_do_not_run_dry_in_a_crowd_as_they_would_if_paced_at_speed_1(monkeypatch, speeds):
    figures = crowded(speeds).figures()
    assert (figures["simulated_underruns"], figures["simulated_served"] > 30) == (0, True)
    monkeypatch.setattr(Pace, "_paced", lambda *_: 1.0)
    assert crowded(speeds).figures()["simulated_underruns"] > 0


@pytest.mark.parametrize("speed", [2.5, 3, 4])
@pytest.mark.parametrize("clients", [1, 32])
def test_a_speed_that_the_device_can_only_just_feed_does_not_run_dry(speed, clients):
    load = warm(speeds=(speed,))
    load.closed(clients)
    load.engine.run(25)
    figures = load.figures()
    assert (figures["simulated_underruns"], figures["simulated_served"] > 10) == (0, True)


def test_more_slow_listeners_are_started_at_once():
    usual, slow = (crowded((speed,)).figures() for speed in (1, 0.5))
    assert slow["simulated_underruns"] == 0
    assert slow["simulated_first_audio_mean_s"] < 0.7 * usual["simulated_first_audio_mean_s"]


def test_slower_requests_do_not_pass_a_fast_one_that_waits_for_time():
    began = [client.began_at for client in crowded((1, 1, 1, 2)).clients if client.began_at >= 0]
    assert began == sorted(began)


def test_a_speed_that_the_device_cannot_feed_even_alone_holds_nobody_up():
    load = warm(replace(TIMES, lm=0.01), speeds=(4,))
    for _ in range(6):
        load.ask()
    load.engine.run()
    assert max(client.began_at for client in load.clients) < min(client.ended_at for client in load.clients)


def waits_of(load):
    return [client.began_at - client.came_at for client in load.clients if client.began_at >= 0]


def overloaded(load, slowness=1):
    began = load.engine.clock.now
    load.open(3 * CAPACITY / 5 / slowness, 30 * slowness)
    load.engine.run()
    return load.figures(began)


@pytest.mark.parametrize(("times", "slowness"), [(TIMES, 1), (SLOW, 10)], ids=["paced", "slower than real time"])
def test_a_limit_on_waiting_is_kept_at_three_times_capacity_and_costs_no_throughput(times, slowness):
    limit = 5 * slowness
    plain, limited = warm(times, max_queue=64), warm(times, max_queue=64, max_wait=limit)
    before, after = overloaded(plain, slowness), overloaded(limited, slowness)
    assert statistics.median(waits_of(plain)) > 3 * limit
    assert limit / 2 < statistics.median(waits_of(limited)) < limit
    assert max(waits_of(limited)) < 1.5 * limit
    assert after["simulated_audio_s_per_s"] > 0.95 * before["simulated_audio_s_per_s"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_limit_on_waiting_is_kept_where_texts_are_long(streamed):
    engine, clients = warm(max_wait=15).engine, []
    first, *later = (
        Segment(tuple(range(20)), 125, 125, tokens_after=None if streamed else 125 * left) for left in range(15)[::-1]
    )
    script = Script(Request([first], prompt_of(()), sampling()), later)
    for number in range(150):
        engine.clock.after(2 * number, lambda: clients.append(Client(engine, script)))
    engine.run()
    learned = clients[60:] if streamed else clients  # once some have ended, and shown how long they are
    waits = [client.began_at - client.came_at for client in learned if client.began_at >= 0]
    assert len(waits) > 25
    assert 15 / 2 < max(waits) < 1.5 * 15


def test_a_burst_at_an_idle_engine_is_cut_to_what_can_begin_in_time():
    load = warm(max_wait=8)
    overloaded(load)
    load.clients.clear()
    refused = [client for client in (load.ask() for _ in range(64)) if client.outcome]
    assert {type(client.outcome) for client in refused} == {OverloadedError}, "at once, before any reaches the loop"
    load.engine.run()
    assert 4 < max(waits_of(load)) < 1.5 * 8


def test_a_cold_engine_refuses_nobody_and_nor_does_an_idle_one_however_slow():
    load = Load(SimulatedEngine(Setup(CPU, SLOW, CONFIG, max_wait=0.001)), Speaking((2,), inputs=20))
    for count in (40, 1, 1):
        clients = [load.ask() for _ in range(count)]
        load.engine.run()
        assert {client.outcome for client in clients} == {"length"}


def test_enrolments_and_callers_that_send_nothing_neither_wait_nor_make_others_wait():
    engine = (load := warm(max_wait=1)).engine
    for _ in range(100):
        engine.admit(speaks=False)
    while not load.ask().outcome:
        assert len(load.clients) < 100
    assert len(load.clients) > 1
    engine.admit(speaks=False)
    engine.run()
    with pytest.raises(OverloadedError):
        for _ in range(100):
            engine.admit()
    engine.clock.run_until(engine.clock.now + 3)
    engine.admit()


def is_admitted(engine):
    try:
        engine.admit().release()
    except OverloadedError:
        return False
    return True


@pytest.mark.parametrize("options", [{"max_wait": 10}, {"max_queue": 8}], ids=str)
def test_a_client_that_comes_back_when_it_is_told_is_usually_admitted_and_after_a_second_usually_not(options):
    engine, on_time, early = (load := warm(SLOW, **options)).engine, [], []
    for _ in range(50):
        while not (refusal := load.ask().outcome):
            engine.run(engine.clock.now + 0.2)
        engine.clock.after(1, lambda: early.append(is_admitted(engine)))
        engine.run(engine.clock.after(refusal.retry_after, lambda: on_time.append(is_admitted(engine))))
        engine.run(engine.clock.now + refusal.retry_after)
    assert sum(on_time) >= 42
    assert sum(early) < 25


def test_a_queue_that_is_full_of_enrolments_tells_from_their_times_when_a_place_will_be_free():
    engine = warm(max_queue=2).engine
    for _ in range(40):
        engine.run(engine.clock.after(10, engine.admit(speaks=False).release))
    for _ in range(2):
        engine.clock.after(10, engine.admit(speaks=False).release)
    with pytest.raises(OverloadedError) as refusal:
        engine.admit()
    assert 10 <= refusal.value.retry_after <= 13


def test_the_sizing_command_shows_what_too_small_a_cache_costs(capsys):
    for pages in (20, 200):
        sizing.main(["--clients=8", "--duration=1", f"--flow-pages={pages}"])
    small, large = map(json.loads, capsys.readouterr().out.splitlines())
    assert all(name.startswith("simulated_") for name in small)
    assert small["simulated_first_audio_s"] > 2 * large["simulated_first_audio_s"]
    assert small["simulated_audio_s_per_s"] < large["simulated_audio_s_per_s"]


def speak(limits, segments):
    engine = SimulatedEngine(Setup(limits, H100, CONFIG))
    client = Client(engine, Script(Request(segments, prompt_of(()), sampling())))
    engine.run()
    return engine, client


def test_a_segment_that_just_fills_the_lm_cache_is_not_failed_for_the_step_after_its_stop_id():
    segment = Segment(tuple(range(8)), 1, 1000)
    _, roomy = speak(GPU, [segment])
    needed = len(segment.lm_input) + len(roomy.tokens)
    fits, too_long = (speak(replace(GPU, block_size=1, lm_blocks=size), [segment])[1] for size in (needed, needed - 1))
    assert (fits.outcome, fits.levels) == ("stop", roomy.levels)
    assert isinstance(too_long.outcome, CapacityError)


def test_the_silence_of_a_text_with_no_words_is_counted_as_audio_but_has_no_wait():
    engine, client = speak(GPU, [])
    assert engine.counters.audio_seconds == client.arrivals[0][1] == 0.2
    assert sum(engine.counters.first_audio.counts) == 0
