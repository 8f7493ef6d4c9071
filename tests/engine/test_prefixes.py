"""The LM's prefix is computed once for a voice, and changes no token. On the small seeded model."""

from dataclasses import replace

import pytest
import torch

from cosyserve import GenerationError, InvalidLogitsError
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.request import Request
from cosyserve.options import EngineOptions
from cosyserve.voices.voice import Voice
from tests.support import CPU, ROOMY, SYSTEM, build_loop, delay_results, record_calls, run, sampling, spoil

SAID = "So it is, they say."
TEXTS = "Good day.", "A new line.", "Bye."


@pytest.fixture
def fresh(small):
    return build_loop(small, replace(CPU, static=True), EngineOptions(flow_steps=1), ROOMY)


@pytest.fixture(scope="module")
def asking(small, prompt):
    frontend, voice = Frontend(small), Voice(prompt, SAID)

    def request(text, mode="whole", shares=True, **how):
        *groups, end = getattr(frontend.segmenter(voice, use_transcript=True, **how), mode)(text)
        most = max([0, *(group.max_tokens for group in groups)]) + 12
        segments = [*groups, replace(end, min_tokens=most, max_tokens=most)]
        return Request(
            segments if shares else [replace(segment, prefix=0) for segment in segments], prompt, sampling(len(text))
        )

    return request


@pytest.mark.parametrize("late", [False, True], ids=["in step", "with a step in flight"])
@pytest.mark.parametrize(
    ("how", "shared"),
    [({}, len(SAID)), ({"instructions": "Whisper."}, len(" Whisper.")), ({"mode": "by_token"}, 2 * (5 + 15))],
    ids=["transcript", "instructions", "whole groups of transcript and speech"],
)
def test_later_requests_start_after_the_prefix_and_give_the_same_tokens(fresh, asking, monkeypatch, how, shared, late):
    alone = run(fresh, *(asking(text, shares=False, **how) for text in TEXTS))
    first, *later = (asking(text, **how) for text in TEXTS)
    delay_results(monkeypatch, 3 if late else 1)
    speeches = run(fresh, first)
    steps = record_calls(monkeypatch, fresh.lm, "submit", lambda rows: [row.start for row in rows])
    speeches += run(fresh, *later)
    assert steps[0] == [2 + len(SYSTEM) + shared] * 2, "with sos and the marker, and a byte to an id"
    assert [speech.tokens for speech in speeches] == [speech.tokens for speech in alone]


@pytest.mark.parametrize("late", [False, True], ids=["in step", "with a step in flight"])
def test_a_prefix_with_nan_in_it_is_not_handed_out(fresh, asking, monkeypatch, late):
    (alone,) = run(fresh, asking(TEXTS[0], shares=False))
    delay_results(monkeypatch, 7 if late else 1)
    spoil(monkeypatch, fresh.lm.lm.layers[0].qkv, lambda qkv, call: call == 0 and qkv[2].fill_(torch.nan))
    with pytest.raises(InvalidLogitsError):
        run(fresh, asking(TEXTS[1]))
    assert run(fresh, asking(TEXTS[0]))[0].tokens == alone.tokens


def test_a_prefix_whose_copy_failed_is_not_handed_out(fresh, asking, monkeypatch):
    (alone,) = run(fresh, asking(TEXTS[0], shares=False))
    with torch.inference_mode():
        fresh.lm.cache.fill_(torch.nan)
    with monkeypatch.context() as patch, pytest.raises(GenerationError, match="ZeroDivisionError"):
        record_calls(patch, fresh.lm, "submit", lambda rows: 1 / (not rows[0].copies))
        run(fresh, asking(TEXTS[1]))
    assert run(fresh, asking(TEXTS[0]))[0].tokens == alone.tokens
