"""Whisper hears the real model's paths, on the starter. `benchmarks.model_paths` hears all fifty sentences."""

import itertools

import pytest

from benchmarks.conversion import VOICES
from benchmarks.model_paths import listen, spoken, starter_with
from cosyserve import Engine
from tests.support import SENTENCES, loop_of, record_calls

pytestmark = pytest.mark.online


@pytest.mark.parametrize("path", ["guidance", "prompt", "streamed"])
def test_the_text_is_heard_and_the_transcript_is_not(whisper, tmp_path, monkeypatch, path):
    sentences = SENTENCES[1:7]  # none has a word of the transcript's
    with Engine(starter_with(path, tmp_path), device="cpu", dtype="float32") as engine:
        loop = loop_of(engine)
        fed = record_calls(monkeypatch, loop.lm.lm, "forward", lambda ids, *_: ids.tolist())
        speeches = [spoken(engine, path, text, VOICES[i % 2]) for i, text in enumerate(sentences)]
        config = loop.lm.lm.config
    ids = [i for step in fed for i in step]
    assert (b"morning light" in bytes(i - config.logits for i in ids if i >= config.logits)) == ("prompt" in path)
    speech_follows_text = any(a >= config.logits and b < config.sos for a, b in itertools.pairwise(ids))
    assert speech_follows_text == ("streamed" in path)
    error, heard = listen(whisper, speeches, sentences)
    assert error <= 0.1, heard
    assert not [word for word in ("light", "slowly", "harbor", "boats") if word in " ".join(heard).lower()]
