"""Text token by token in the streamed layout, on the small seeded model."""

import queue
import random
import re
from dataclasses import replace

import pytest

from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.producer import Producer
from cosyserve.frontend.request import Request
from cosyserve.options import EngineOptions
from cosyserve.scheduler.states import Status
from cosyserve.speech import join
from cosyserve.voices.voice import Voice
from tests.crowd import voice
from tests.support import (
    CPU,
    ROOMY,
    SYSTEM,
    build_loop,
    chunks_of,
    delay_results,
    error,
    generating,
    is_idle,
    loop_of,
    record_calls,
    run,
    sampling,
    settle,
    submit,
    wait_until,
)


@pytest.fixture(scope="module")
def segments_of(small):
    frontend = Frontend(small)
    return lambda fragments, voice, **how: list(frontend.segmenter(voice, **how).by_token(fragments))


def as_trained(lm, system, text, speech):
    """The layout of a whole training example."""
    ids, text = [lm.sos, *(lm.logits + i for i in [*system.encode(), 259])], [lm.logits + i for i in text.encode()]
    while len(text) >= 5:
        ids, text, speech = ids + text[:5] + speech[:15], text[5:], speech[15:]
    return [*ids, *text, lm.task, *speech]


@pytest.mark.parametrize(
    ("prompt_tokens", "said", "text", "first_group"),
    [
        (37, "So it is.", "Hello you.", 8),
        (30, "So.", "Hi, all.", None),
        (15, "A", "Hi there.", 15),
        (0, "", "Hi.", None),
    ],
    ids=["a shared group", "prompt speech is left over", "no ids are left over", "no group"],
)
def test_the_lms_input_is_the_layout_as_trained(
    small, loop, segments_of, monkeypatch, prompt_tokens, said, text, first_group
):
    prompt, lm = voice(small, prompt_tokens), small.config.lm
    *groups, end = segments_of(text, Voice(prompt, said), use_transcript=True)
    assert (groups[0].max_tokens if groups else None) == first_group
    assert (end.min_tokens, end.max_tokens) == (2 * len(text), 20 * (len(text) + 7))
    most = max([end.min_tokens, *(group.max_tokens for group in groups)]) + 3
    loop.scheduler.lm.prefixes.make_room(ROOMY.lm_blocks)  # so that all of the input is fed
    fed = record_calls(monkeypatch, loop.lm.lm, "forward", lambda ids, *_: ids.tolist())
    rows = record_calls(monkeypatch, loop.lm, "submit", lambda rows: rows[0].draw[0][1:3])
    (speech,) = run(loop, Request([*groups, replace(end, max_tokens=most)], prompt, sampling()))
    spoken = speech.tokens[:-1] if speech.finish_reason == "length" else speech.tokens
    assert [i for ids in fed for i in ids] == as_trained(lm, SYSTEM, said + text, [*prompt.tokens, *spoken])
    assert all((limit == lm.speech_vocabulary) == (position < most - 3) for position, limit in rows), "control ids"


@pytest.mark.parametrize("late_results", [False, True])
def test_tokens_depend_neither_on_when_text_comes_nor_on_an_eviction(
    small, prompt, segments_of, monkeypatch, late_results
):
    loop = build_loop(small, CPU, EngineOptions(flow_steps=1), replace(ROOMY, lm_slots=1, lm_blocks=7, flow_pages=6))
    *groups, end = segments_of("Hello there, you all.", Voice(prompt, "So it is."))
    pieces = [*groups, replace(end, max_tokens=60)]
    (at_once,) = run(loop, Request(pieces, prompt, sampling()))
    delay_results(monkeypatch, 3 if late_results else 1)
    request = submit(loop, Request([], prompt, sampling(), producer=Producer(iter(()))))
    for number, piece in enumerate(pieces[:-1]):
        loop.supply(request, piece)
        settle(loop)
        (segment,) = request.state.segments
        assert (segment.status, segment.slot, bool(segment.blocks)) == (Status.AWAITING_TEXT, None, True)
        if number == 2:
            assert segment.pages
            other = submit(loop, generating(voice(small, 110), 20, inputs=190))
            settle(loop)
            assert len(join(chunks_of(other)).tokens) == 20, "a parked stream delays nobody"
            assert (segment.blocks, segment.pages) == ([], []), "evicted"
    loop.supply(request, pieces[-1])
    loop.supply(request, None)
    settle(loop)
    speech = join(chunks_of(request))
    assert speech.tokens == at_once.tokens
    assert error(speech.samples, at_once.samples) < 1e-3
    assert is_idle(loop)


@pytest.mark.parametrize(
    "text",
    [
        "It costs $12.50 today. " * 6 + "\n\nThe end, my friend,",
        "on and " * 40,
        "x" * 200,
        "你好，很高兴见到你。" * 6,
    ],
    ids=["sentences", "no punctuation", "one word", "Chinese"],
)
def test_segments_roll_over_under_the_cap_however_the_text_is_cut(segments_of, prompt, text):
    rng, speaker = random.Random(0), Voice(prompt, None)
    cuts = sorted(rng.sample(range(len(text)), 9))
    pieces = segments_of([text], speaker)
    assert pieces == segments_of(text, speaker)
    assert pieces == segments_of([text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)], speaker)
    ends = [piece for piece in segments_of([text], speaker, normalize=False) if not piece.awaits_text]
    assert len(ends) > 2
    assert all(len(end.text.encode()) == end.text_tokens <= 80 and end.text[-1] in ".。" for end in ends)
    assert re.sub(r"\W", "", "".join(end.text for end in ends)) == re.sub(r"\W", "", text)
    if "\n\n" in text:
        assert [(end.text[-6:], end.pause_before) for end in ends[-2:]] == [("today.", 10), ("riend.", 10)]


def test_the_groups_are_as_long_as_the_model_says(small, prompt):
    lm = replace(small.config.lm, group_ids=7, group_tokens=9)
    frontend = Frontend(replace(small, config=replace(small.config, lm=lm)))
    segments = frontend.segmenter(Voice(prompt, None)).by_token("Hello there, you.")
    (first, second, end), rows = segments, [lm.logits + i for i in b"Hello there, you."]
    assert (first.lm_input[-7:], second.lm_input, end.lm_input) == (
        *map(tuple, (rows[:7], rows[7:14])),
        (*rows[14:], lm.task),
    )
    assert (first.max_tokens, second.max_tokens) == (9, 18)


def test_speech_begins_before_the_sentence_ends_and_equals_the_strings(small_engine):
    words, loop = queue.SimpleQueue(), loop_of(small_engine)
    words.put("Go on and on and on and on and then ")
    stream = small_engine.stream(iter(words.get, None), text_mode="token", seed=1, repetition_window=0)
    first = next(stream)
    wait_until(lambda: [segment.status for segment in list(loop.segments)] == [Status.AWAITING_TEXT])
    words.put("stop")
    words.put(None)
    speech = join([first, *stream])
    text = "Go on and on and on and on and then stop"
    assert speech.tokens == join(list(small_engine.stream(text, text_mode="token", seed=1, repetition_window=0))).tokens
    assert [(segment.text, segment.end) for segment in speech.segments] == [(f"{text}.", speech.duration)]


def test_an_endless_iterator_is_read_only_as_needed_and_closing_frees_it(small_engine):
    pulled = []
    stream = small_engine.stream((pulled.append(1) or "on " for _ in iter(int, 1)), text_mode="token")
    next(stream)
    stream.close()
    wait_until(lambda: is_idle(loop_of(small_engine)))
    assert len(pulled) < 60
