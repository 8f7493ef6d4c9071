"""Stored voices' prompts are solved ahead of their first request, and at nobody's cost."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cosyserve import Engine
from cosyserve.assets import ASSETS
from cosyserve.engine.worker import Worker
from cosyserve.options import EngineOptions
from cosyserve.voices.store import VoiceStore
from tests.crowd import voice
from tests.support import (
    CPU,
    ROOMY,
    build_loop,
    error,
    generating,
    is_idle,
    loop_of,
    record_calls,
    run,
    settle,
    wait_until,
)

CLIP = ASSETS / "voices" / "john.wav"
TEXT = "Good evening."


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with Engine(device="cpu", dtype="float32") as engine:
        yield engine


@pytest.fixture
def tight(small):
    return build_loop(small, CPU, EngineOptions(flow_steps=1), replace(ROOMY, flow_pages=10))


def working_ahead():
    return any(thread.name == "cosyserve-warmer" for thread in threading.enumerate())


def speak(engine, name):
    """Its samples, and how many chunks of the prompt it had to solve."""
    wait_until(lambda: not working_ahead())
    with pytest.MonkeyPatch.context() as patch:
        rows = record_calls(patch, loop_of(engine).wave, "submit", lambda rows: rows[0])
        samples = engine.speak(TEXT, name, seed=1).samples
    return samples, sum(not row.emits for row in rows)


def solve(loop, prompt):
    reserved = loop.reserve_prompt(prompt)
    while loop.solve_prompt(prompt):
        settle(loop)
    return reserved


def test_only_an_engine_that_was_warmed_up_solves_ahead_and_the_sound_is_the_same(own):
    own.add_voice("Ada", CLIP)
    assert not working_ahead()
    late, chunks = speak(own, "Ada")
    assert chunks > 0
    with Engine(device="cpu", dtype="float32") as warm:
        warm.warm_up()
        ahead, chunks = speak(warm, "Ada")
    assert chunks == 0
    assert error(ahead, late) < 1e-3


def test_a_new_voice_is_solved_ahead_in_no_metric_and_again_on_each_new_loop(own):
    own.warm_up()
    wait_until(lambda: not working_ahead())
    (before,) = own.stats()
    own.add_voice("Ada", CLIP)
    wait_until(lambda: not working_ahead())
    (after,) = own.stats()
    assert replace(after, counters=None) == replace(before, counters=None)
    assert after.counters.wave_batch.counts == before.counters.wave_batch.counts
    assert speak(own, "Ada")[1] == 0
    own.release_memory_occupation(["kv_cache"])
    own.resume_memory_occupation()
    assert [speak(own, name)[1] for name in ("Ada", "john")] == [0, 0]
    own.update_weights_from_disk("starter")
    assert speak(own, "Ada")[1] == 0


def test_a_damaged_voice_costs_one_warning(own, caplog):
    own.add_voice("Ada", CLIP)
    (VoiceStore().folder / f"{own.add_voice('Bob', CLIP).id}.zip").write_bytes(b"not a zip")
    caplog.clear()
    own.warm_up()
    assert speak(own, "Ada")[1] == 0
    own.release_memory_occupation(["kv_cache"])
    own.resume_memory_occupation()
    assert speak(own, "Ada")[1] == 0
    assert ["damaged" in record.message for record in caplog.records if record.levelname == "WARNING"] == [True]


def test_warm_up_does_not_wait_for_it_and_closing_ends_it(own, monkeypatch):
    own.add_voice("Ada", CLIP)
    monkeypatch.setattr("cosyserve.engine.worker.QUIET_SECONDS", 3600)
    own.warm_up()
    assert working_ahead()
    own.close()
    assert not working_ahead()


def test_it_leaves_half_of_the_pages_free_and_its_prompts_are_evicted_first(tight, small):
    used, ahead, too_many = (voice(small, 53, seed) for seed in range(3))
    run(tight, generating(used, 5))
    assert [solve(tight, prompt) for prompt in (ahead, too_many)] == [True, False]
    assert is_idle(tight)
    run(tight, generating(voice(small, 0), 175))
    assert list(tight.scheduler.wave.prompts) == [used]


def test_a_request_takes_over_a_prompt_that_is_half_solved(tight, small, monkeypatch):
    (expected,) = run(tight, generating(voice(small, 53), 10))
    prompt = voice(small, 53)
    chunks = record_calls(monkeypatch, tight.wave, "submit", lambda rows: rows[0].flow.chunk)
    assert tight.reserve_prompt(prompt) and tight.solve_prompt(prompt)
    (speech,) = run(tight, generating(prompt, 10))
    assert (chunks, tight.solve_prompt(prompt)) == ([0, 1, 2], False)
    assert error(speech.samples, expected.samples) < 1e-3


def test_a_failed_step_costs_a_warning_and_gives_the_pages_back(tight, small, monkeypatch, caplog):
    monkeypatch.setattr(tight.wave, "submit", lambda _: 1 / 0)
    solve(tight, voice(small, 53))
    assert "ZeroDivisionError" in caplog.text
    assert tight.scheduler.wave.pages.free == 10


def test_a_chore_waits_for_the_requests_and_a_drain_refuses_it(tight, prompt, monkeypatch):
    monkeypatch.setattr("cosyserve.engine.worker.QUIET_SECONDS", 0)
    worker = Worker(tight)
    chunks = worker.stream(generating(prompt, 150))
    next(chunks)
    assert worker.when_idle(is_idle)
    monkeypatch.setattr("cosyserve.engine.worker.QUIET_SECONDS", 3600)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(worker.when_idle, lambda _: True)
        wait_until(lambda: worker._chore)
        worker.drain("Draining.", 60)
        assert answer.result() is False
