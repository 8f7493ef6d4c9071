"""Whisper understands the starter over HTTP. `make word-error` listens to all fifty sentences."""

import runpy
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.online


def test_word_error_on_a_few_sentences():
    from benchmarks.server import serving
    from benchmarks.word_error import SENTENCES, VOICES, Listener

    listener, sentences = Listener(), SENTENCES.read_text().splitlines()[:8]
    # Twice the limit for the whole list: among so few words, one garbled phrase is five points.
    with serving() as (url, _):
        assert max(listener.word_error(url, voice, sentences) for voice in VOICES) <= 0.2


def test_the_example_ranks_a_take_with_other_words_last(engine, monkeypatch, capsys):
    example, text = runpy.run_path(ROOT / "examples" / "rank_takes.py"), "Good evening, and thank you for calling."
    wrong, right = (engine.rollout(words, sample_rate=16000, seed=0)[0] for words in ("Please close the door.", text))
    (best, _, first), (worst, _, last) = example["ranked"](text, [wrong, right])
    assert (first, last) == (right, wrong)
    assert best < 0.3 < worst
    monkeypatch.setattr(sys, "argv", ["rank_takes.py", text, "-n", "2"])
    example["main"]()
    assert capsys.readouterr().out.count("%") == 2
