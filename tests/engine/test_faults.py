"""NaN, runaways and errors in a step cost the request at fault and no other. On the small seeded model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cosyserve import CapacityError, GenerationError, InvalidAudioError, InvalidLogitsError
from cosyserve.engine.worker import Worker
from cosyserve.frontend.request import Request, Segment
from cosyserve.speech import join
from cosyserve.voices.voice import synthetic_voice
from tests.support import (
    CPU,
    ROOMY,
    build_loop,
    chunks_of,
    delay_results,
    error,
    generating,
    is_idle,
    random_ids,
    record_calls,
    run,
    sampling,
    settle,
    spoil,
    submit,
)


def assert_only_the_first_fails(loop, prompt, kind, spoil_it):
    (solo,) = run(loop, generating(prompt, 60, seed=2))
    spoil_it()
    bad, good = (submit(loop, generating(prompt, 60, seed=seed)) for seed in (1, 2))
    settle(loop)
    with pytest.raises(kind):
        chunks_of(bad)
    speech = join(chunks_of(good))
    assert speech.tokens == solo.tokens
    assert error(speech.samples, solo.samples) < 1e-3
    assert is_idle(loop)


@pytest.mark.parametrize("late", [False, True], ids=["in step", "with a step in flight"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_nan_in_one_row_of_logits(loop, prompt, monkeypatch, value, late):
    def spoil_it():
        spoil(monkeypatch, loop.lm.lm.head, lambda logits, call: call == 4 and logits[0, 6700].fill_(value))
        delay_results(monkeypatch, 3 if late else 1)

    assert_only_the_first_fails(loop, prompt, InvalidLogitsError, spoil_it)


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_nan_in_the_mel(loop, prompt, monkeypatch, value):
    def spoil_it():
        spoil(
            monkeypatch, loop.wave.flow.solver.dit, lambda velocity, call: call == 9 and velocity[0, -1, 5].fill_(value)
        )

    assert_only_the_first_fails(loop, prompt, InvalidAudioError, spoil_it)


def test_nan_in_f0_is_not_taken_for_unvoiced(loop, prompt, monkeypatch):
    def spoil_it():
        spoil(monkeypatch, loop.wave.vocoder.vocoder.pitch, lambda f0, call: call == 0 and f0[0, 3].fill_(torch.nan))

    assert_only_the_first_fails(loop, prompt, InvalidAudioError, spoil_it)


@pytest.mark.parametrize("static", [False, True])
def test_nan_left_in_reused_pages_does_no_harm(loop, small, prompt, static):
    def requests():
        return generating(prompt, 40), generating(prompt, 9, seed=1, inputs=70), generating(prompt, 17, seed=2)

    poisoned = build_loop(small, replace(CPU, static=static), limits=ROOMY)
    with torch.inference_mode():
        for cache in (poisoned.lm.cache, *poisoned.wave.flow.pages.tensors):
            cache.fill_(torch.nan)
    for ours, clean in zip(run(poisoned, *requests()), run(loop, *requests()), strict=True):
        assert error(ours.samples, clean.samples) < 1e-3


def test_nan_in_a_shared_prompt_is_not_kept(loop, small, monkeypatch):
    prompt = synthetic_voice(small.config.flow, 60).prompt
    spoil(monkeypatch, loop.wave.flow.solver.dit, lambda velocity, call: call == 0 and velocity.fill_(torch.nan))
    with pytest.raises(InvalidAudioError):
        run(loop, generating(prompt, 20))
    assert np.isfinite(run(loop, generating(prompt, 20))[0].samples).all()


def test_runaway_an_lm_that_never_stops_is_cut_and_says_so(loop, prompt, monkeypatch, caplog):
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, _: logits[:, 6561:].fill_(-torch.inf))
    (speech,) = run(loop, Request([Segment(random_ids(9, 0), 4, 33)], prompt, sampling()))
    assert (len(speech.tokens), speech.finish_reason) == (33, "length")
    assert "limit of 33 tokens" in caplog.text


@pytest.mark.parametrize("stop", [6561, 6562, 6760])
def test_runaway_all_mass_on_a_stop_token_still_gives_the_minimum(loop, prompt, monkeypatch, stop):
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, _: logits[:, stop].fill_(1e4))
    (speech,) = run(loop, Request([Segment(random_ids(9, 0), 6, 99)], prompt, sampling()))
    assert (len(speech.tokens), speech.finish_reason) == (6, "stop")
    assert max(speech.tokens) < 6561


def test_a_long_silence_is_fed_back_but_withheld_from_the_flow(loop, prompt, monkeypatch):
    script = [7, *[28, 29] * 4, 9, 28, 6562]
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, call: logits[0, script[call]].fill_(1e4))
    fed = record_calls(monkeypatch, loop.lm.lm, "forward", lambda ids, *_: int(ids[-1]))
    (speech,) = run(loop, Request([Segment((3, 4), 1, 99)], prompt, sampling(temperature=0)))
    assert fed[1:] == script[:-1]
    assert speech.tokens == [7, 28, 29, 28, 29, 28, 9, 28]


@pytest.mark.parametrize("stage", ["lm", "flow", "vocoder"])
def test_running_out_of_memory_costs_the_step_and_the_engine_goes_on(loop, prompt, monkeypatch, caplog, stage):
    def fail(_, call):
        if call == 0:
            raise torch.OutOfMemoryError("no room")

    modules = {"lm": loop.lm.lm, "flow": loop.wave.flow.solver.dit, "vocoder": loop.wave.vocoder.vocoder}
    spoil(monkeypatch, modules[stage], fail)
    with pytest.raises(GenerationError, match="OutOfMemoryError: no room"):
        run(loop, generating(prompt, 20))
    assert "step failed" in caplog.text
    assert len(run(loop, generating(prompt, 20))[0].tokens) == 20


@pytest.mark.parametrize("limit", [{"flow_pages": 3}, {"lm_blocks": 2}])
def test_a_segment_that_could_never_fit_fails_instead_of_waiting(small, prompt, limit):
    loop = build_loop(small, CPU, limits=replace(ROOMY, **limit))
    with pytest.raises(CapacityError, match="--cache-gb"):
        run(loop, generating(prompt, 80))
    assert len(run(loop, generating(prompt, 20))[0].tokens) == 20


@pytest.mark.parametrize("where", ["plan", "finish_lm", "finish_wave", "open"])
def test_worker_error_any_exception_in_the_loop_reaches_the_caller(small, prompt, monkeypatch, where):
    loop = build_loop(small, CPU, limits=ROOMY)
    monkeypatch.setattr(loop.scheduler, where, lambda *_: 1 / 0)
    worker = Worker(loop)
    with pytest.raises(GenerationError, match="ZeroDivisionError"):
        list(worker.stream(generating(prompt, 40)))
    assert "ZeroDivisionError" in worker.stopped
    worker.close()
