"""Segments are cut shorter while flow pages are short, except where the tokens must not depend on the load."""

import math

import pytest

from cosyserve.frontend.frontend import Frontend
from cosyserve.voices.voice import Voice
from tests.support import loop_of

SENTENCE = "We went on and on along the road by the river until we came to the old mill. "


@pytest.mark.parametrize("mode", ["whole", "by_sentence", "by_token"])
def test_the_cap_follows_the_share_of_pages_as_the_text_is_read(small, prompt, caplog, mode):
    frontend, share = Frontend(small), math.inf
    segments = getattr(frontend.segmenter(Voice(prompt, None), 96, lambda: share), mode)(SENTENCE * 40)
    sizes = (segment.text_tokens for segment in segments if not segment.awaits_text)
    for share, cap in ((math.inf, 80), (15, 41), (1, 26), (math.inf, 80)):  # noqa: B007
        settled = [next(sizes) for _ in range(10)][4:]  # the first were cut already
        assert cap - 8 < max(settled) <= cap
    assert caplog.text.count("cut shorter under load") == 1


@pytest.mark.parametrize(("options", "shortened"), [({}, True), ({"seed": 0}, False), ({"temperature": 0}, False)])
def test_only_a_request_whose_tokens_are_random_anyway_is_cut_by_load(small_engine, monkeypatch, options, shortened):
    monkeypatch.setattr(loop_of(small_engine).scheduler, "page_share", lambda: 5)
    (first,) = small_engine.speak(SENTENCE, fixed_tokens=1, **options).segments
    assert first.text == ("We went on and on along" if shortened else SENTENCE.strip())
