"""Streams stay apart, chunks join without seams, and the work per chunk is flat. On the small seeded model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cosyserve.engine.segment import FADE, ActiveSegment
from cosyserve.frontend.request import Request, Segment
from cosyserve.models.flow import NO_TOKEN, WholeContext
from cosyserve.models.ops import Ops
from cosyserve.models.vocoder import DELAY, Carry
from cosyserve.options import EngineOptions
from cosyserve.runner.lane import Pending
from cosyserve.scheduler.states import SegmentState, Status
from cosyserve.speech import join
from tests.crowd import assert_same, crowd, run_with_mels, voice
from tests.parity import vocode
from tests.support import (
    CPU,
    ROOMY,
    build_loop,
    chunks_of,
    delay_results,
    error,
    generating,
    random_ids,
    record_calls,
    run,
    sampling,
    settle,
    submit,
    supplying,
)


def in_one_piece(loop, prompt, tokens):
    """Mel and waveform with no cache and no chunks: one masked pass of the flow, and one of the vocoder."""
    ids = torch.tensor([[NO_TOKEN] * 2 + [*prompt.tokens, *tokens] + [NO_TOKEN] * 3])
    cond = torch.cat([prompt.mel, torch.zeros(2 * len(tokens), 80)])[None]
    chunks = torch.arange(cond.shape[1]) // 50
    context, zero, yes = WholeContext(chunks[:, None] >= chunks), torch.tensor([0]), torch.tensor([True])
    with torch.inference_mode():
        mel = loop.wave.flow.solver.solve(ids, cond, prompt.speaker[None], zero, lambda *_: context)[0][
            :, len(prompt.mel) :
        ]
        runner, frames = loop.wave.vocoder, mel.shape[1]
        padded, carry = torch.nn.functional.pad(mel, (0, 0, 0, 4)), Carry(None, zero + frames, yes, yes, Ops())
        return mel[0], runner.vocoder(padded, zero, runner._noise[None, : frames + 1], carry).samples[0, DELAY:]


@pytest.fixture(scope="module")
def solos(small, _loop):
    with pytest.MonkeyPatch.context() as patch:
        return [run_with_mels(_loop, patch, request)[0] for request in crowd(small)]


@pytest.mark.parametrize("tokens", [1, 24, 25, 27, 28, 29, 53])
@pytest.mark.parametrize("prompt_tokens", [0, 49])
def test_seams_streamed_equals_whole(loop, small, tokens, prompt_tokens):
    prompt, ids = voice(small, prompt_tokens), random_ids(tokens, tokens)
    streamed, whole = run(loop, supplying(prompt, ids), supplying(prompt, ids, live=False))
    expected = in_one_piece(loop, prompt, ids)[1]
    assert len(streamed.samples) == 960 * tokens
    assert streamed.tokens == list(ids)
    assert error(streamed.samples, whole.samples) < 1e-3
    assert error(streamed.samples[FADE:-FADE], expected[FADE:-FADE]) < 1e-3
    assert np.abs(streamed.samples - expected.numpy())[FADE:-FADE].max() < 0.01 * expected.abs().max(), "a click"
    assert streamed.samples[0] == streamed.samples[-1] == 0, "a click at an end"


@pytest.mark.parametrize("sizes", [[2, 2, 2, 50, 4], [4, 50, 6], [30, 28, 2], [1] * 9 + [50, 1]])
def test_the_vocoder_gives_the_same_sound_however_the_mel_is_cut(loop, sizes):
    mel = torch.randn(60, 80, generator=torch.Generator().manual_seed(0)) - 4
    with torch.inference_mode():
        assert error(vocode(loop.wave.vocoder, mel, sizes)[2], vocode(loop.wave.vocoder, mel, [50, 10])[2]) < 1e-3


def test_a_request_among_seven_others_equals_its_solo_run(loop, small, solos, monkeypatch):
    batches = record_calls(monkeypatch, loop.wave.flow, "run", lambda rows: {row.chunk for row in rows})
    steps = record_calls(monkeypatch, loop.lm, "submit", len)
    # Which streams meet in a batch depends on how long the steps take.
    monkeypatch.setattr(loop.scheduler, "_clock", lambda: 0.01 * len(steps) + 0.2 * len(batches))
    for ours, solo in zip(run_with_mels(loop, monkeypatch, *crowd(small)[::-1])[::-1], solos, strict=True):
        assert_same(ours, solo)
    assert max(map(len, batches)) >= 3, "streams at different positions shared a batch"


def test_a_preempted_request_equals_its_solo_run(small, solos, monkeypatch):
    loop = build_loop(small, CPU, limits=replace(ROOMY, lm_blocks=7, step_tokens=48, flow_pages=9))
    monkeypatch.setattr(loop.scheduler.wave, "fits", lambda segments: True)  # as when all outrun their estimates
    moves = record_calls(
        monkeypatch, SegmentState, "move", lambda segment, state: (segment.status, state, segment.sampled)
    )
    chunks = record_calls(monkeypatch, loop.scheduler, "finish_wave", lambda work, _: work)
    for ours, solo in zip(run_with_mels(loop, monkeypatch, *crowd(small)), solos, strict=True):
        assert_same(ours, solo)
    assert any(move[:2] == (Status.READY, Status.WAITING) and move[2] for move in moves), "the LM preempted"
    assert any(not work.emits and not work.prompt for work in chunks), "the flow recomputed"


def test_static_buckets_and_late_results_give_the_eager_result(small, solos, monkeypatch):
    """As on a GPU: steps are padded, and the next is planned before the last has come back."""
    loop = build_loop(small, replace(CPU, static=True), limits=ROOMY)
    delay_results(monkeypatch, 5)
    fed = record_calls(monkeypatch, loop.lm, "submit", lambda rows: [row.ids[-1] for row in rows])
    for ours, solo in zip(run_with_mels(loop, monkeypatch, *crowd(small)), solos, strict=True):
        assert_same(ours, solo)
    assert any(-1 in ids for ids in fed), "a token went from one step to the next on the device"


def test_padding_touches_no_live_page(small):
    loop = build_loop(small, replace(CPU, static=True), limits=ROOMY)
    caches = loop.lm.cache[:, :-32], *(tensor[:-2] for tensor in loop.wave.flow.pages.tensors)
    with torch.inference_mode():
        for cache in caches:
            cache.fill_(torch.nan)
        outputs = *loop.lm.stepper(*loop.lm._inputs([], 5)), *loop.wave.flow.run(loop.wave.flow.examples(5))
    assert all(cache.isnan().all() for cache in caches), "written"
    assert all(output.isfinite().all() for output in outputs), "read"


def test_each_step_is_one_forward_call_and_one_host_wait(loop, small, monkeypatch):
    steps = [record_calls(monkeypatch, runner, "submit") for runner in (loop.lm, loop.wave)]
    forwards = [record_calls(monkeypatch, net, "forward") for net in (loop.lm.lm, loop.wave.flow.solver.dit)]
    vocoded, waits = (
        record_calls(monkeypatch, loop.wave.vocoder.vocoder, "forward"),
        record_calls(monkeypatch, Pending, "result"),
    )
    run(loop, *crowd(small))
    assert [len(calls) for calls in forwards] == [len(steps[0]), 10 * len(steps[1])]
    assert 0 < len(vocoded) <= len(steps[1])
    assert len(waits) == len(steps[0]) + len(steps[1])
    assert max(len(rows) for (rows,) in steps[0]) == 8


def test_a_prompt_is_solved_once(loop, small, monkeypatch):
    prompt = voice(small, 87)
    solved = record_calls(monkeypatch, loop.wave.flow, "run", lambda rows: [row.chunk for row in rows])
    run(loop, generating(prompt, 5, seed=1), generating(prompt, 5, seed=2))
    run(loop, generating(prompt, 5, seed=3))
    assert sorted(chunk for chunks in solved for chunk in chunks) == [0, 1, 2, 3, 3, 3]


@pytest.mark.parametrize("prompt_tokens", [100, 101])
def test_latency_drift_the_first_chunk_is_always_the_same(loop, small, prompt_tokens):
    prompt, firsts = voice(small, prompt_tokens).trimmed(), []
    for _ in range(5):
        request = submit(loop, generating(prompt, 45))
        settle(loop)
        firsts.append(chunks_of(request)[0])
    assert [len(first.tokens) for first in firsts] == [15] * 5
    assert all(np.array_equal(first.samples, firsts[0].samples) for first in firsts)


def test_latency_drift_each_frame_of_25_seconds_is_computed_once(loop, small, monkeypatch):
    positions = record_calls(monkeypatch, loop.lm.lm, "forward", lambda ids, *_: len(ids))
    frames = record_calls(monkeypatch, loop.wave.flow.solver.dit, "forward", lambda inputs, *_: inputs.shape[1])
    vocoded = record_calls(monkeypatch, loop.wave.vocoder.vocoder, "forward", lambda mel, *_: mel.shape[1])
    run(loop, generating(voice(small, 0), 625))
    assert positions == [20] + [1] * 624
    assert frames == [50] * 250
    assert vocoded == [50] + [54] * 23 + [58]


@pytest.mark.parametrize(("tokens", "kept"), [(87, 85), (85, 85), (109, 85), (110, 110), (84, 84), (40, 40), (0, 0)])
def test_trimming_drops_leading_tokens_but_keeps_three_seconds(small, tokens, kept):
    whole = voice(small, tokens)
    trimmed = whole.trimmed()
    assert trimmed.tokens == whole.tokens[tokens - kept :]
    assert torch.equal(trimmed.mel, whole.mel[2 * (tokens - kept) :])


def test_segments_overlap_and_are_heard_in_order(loop, prompt, monkeypatch):
    segments = [Segment(random_ids(9, 0), 30, 30)] * 3
    request = Request(segments, prompt, sampling())
    delay_results(monkeypatch, 3)
    states = record_calls(monkeypatch, loop, "_run_lm", lambda plan: plan.work[0].segment.request.segments[0].status)
    (speech,) = run(loop, request)
    assert Status.DRAINING in states, "the LM began a segment while the flow finished the one before"
    pieces = [speech.tokens[start : start + 30] for start in (0, 30, 60)]
    assert pieces[0] != pieces[1] != pieces[2], "each segment has its own randomness"
    expected = join(run(loop, *(supplying(prompt, piece) for piece in pieces)))
    assert error(speech.samples, expected.samples) < 1e-3


@pytest.mark.parametrize("live", [True, False])
def test_pauses_are_even_whatever_silence_the_model_leaves(loop, prompt, monkeypatch, live):
    scripts = [[7] * 30 + [28] * 9, [28] * 5 + [8], [9, 28], [28, 10]]  # 28 is silent; the short ones end first

    def accept(active, _):
        return original(active, scripts[active.index][len(active.sampled)])

    original = ActiveSegment.accept
    monkeypatch.setattr(ActiveSegment, "accept", accept)
    segments = [Segment((3,), len(script), len(script), pause_before=10) for script in scripts]
    (speech,) = run(loop, Request(segments, prompt, sampling(), live))
    heard = "".join("-" if token in (1, 28) else "x" for token in speech.tokens)
    assert heard == "x" * 30 + ("-" * 10 + "x") * 3
    assert [token for token in speech.tokens[29:] if token not in (1, 28)] == [7, 8, 9, 10]
    assert len(speech.samples) == 960 * len(speech.tokens)


def test_full_attention_is_batched_and_differs_from_chunked(loop, small, prompt, monkeypatch):
    def requests(**options):
        return supplying(prompt, random_ids(60, 1), **options), supplying(voice(small, 50), random_ids(9, 2), **options)

    together = run_with_mels(loop, monkeypatch, *requests(full_attention=True))
    for ours, request in zip(together, requests(full_attention=True), strict=True):
        assert_same(ours, run_with_mels(loop, monkeypatch, request)[0])
    assert error(together[0][1], run_with_mels(loop, monkeypatch, requests()[0])[0][1]) > 1e-2


def test_fewer_steps_and_less_guidance_do_less_work_and_stay_exact_across_chunks(small, prompt, monkeypatch):
    loop, ids = build_loop(small, CPU, EngineOptions(flow_steps=4, guided_steps=1), ROOMY), random_ids(30, 0)
    expected = in_one_piece(loop, prompt, ids)[0]
    rows = record_calls(monkeypatch, loop.wave.flow.solver.dit, "forward", lambda inputs, *_: len(inputs))
    assert error(run_with_mels(loop, monkeypatch, supplying(prompt, ids))[0][1], expected) < 1e-4
    assert rows == [2, 1, 1, 1] * 3


def test_reused_guidance_does_less_work_and_stays_closer_than_dropped_guidance(loop, small, prompt, monkeypatch):
    reusing, dropping = (
        build_loop(small, CPU, one, ROOMY) for one in (EngineOptions(guidance_every=2), EngineOptions(guided_steps=5))
    )
    ids = random_ids(30, 0)
    exact, reused, dropped = (in_one_piece(one, prompt, ids)[0] for one in (loop, reusing, dropping))
    assert 1e-4 < error(reused, exact) < error(dropped, exact) / 5
    rows = record_calls(monkeypatch, reusing.wave.flow.solver.dit, "forward", lambda inputs, *_: len(inputs))
    assert error(run_with_mels(reusing, monkeypatch, supplying(prompt, ids))[0][1], reused) < 1e-4
    assert rows == [2, 1] * 5 * 3
