"""Whisper understands the starter over HTTP. `make word-error` listens to all fifty sentences."""

import runpy
import sys

import httpx
import numpy as np
import pytest

from benchmarks.server import serving
from tests.listening import from_pcm
from tests.support import ROOT, SENTENCES

pytestmark = pytest.mark.online


def test_word_error_on_a_few_sentences(whisper):
    with serving() as (url, _), httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
        for voice in ("ljspeech", "john"):
            body = {"voice": voice, "response_format": "pcm"}
            bodies = (body | {"input": text, "seed": seed} for seed, text in enumerate(SENTENCES[:8]))
            clips = [from_pcm(client.post("/v1/audio/speech", json=one).raise_for_status().content) for one in bodies]
            errors, words = np.sum(list(map(whisper.errors, SENTENCES, whisper.transcribe(clips))), 0)
            # Twice the limit for the whole list: among so few words, one garbled phrase is five points.
            assert errors / words <= 0.2


@pytest.mark.heavy
def test_the_example_ranks_a_take_with_other_words_last(engine, monkeypatch, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "rank_takes.py"))  # torch's import fails on a Path in __file__
    text = "Good evening, and thank you for calling."
    wrong, right = (engine.rollout(words, sample_rate=16000, seed=0)[0] for words in ("Please close the door.", text))
    (best, _, first), (worst, _, last) = example["ranked"](text, [wrong, right])
    assert (first, last) == (right, wrong)
    assert best < 0.3 < worst
    monkeypatch.setattr(sys, "argv", ["rank_takes.py", text, "-n", "2"])
    example["main"]()
    assert capsys.readouterr().out.count("%") == 2
