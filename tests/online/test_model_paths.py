"""Whisper hears the real model's paths, on the starter. `benchmarks.model_paths` hears all fifty sentences."""

import pytest

from benchmarks.conversion import VOICES
from benchmarks.model_paths import PATHS, listen, spoken, starter_with
from cosyserve import Engine
from tests.support import SENTENCES, loop_of, record_calls

pytestmark = pytest.mark.online


@pytest.mark.parametrize("path", PATHS)
def test_the_text_is_heard_and_the_transcript_is_not(whisper, tmp_path, monkeypatch, path):
    sentences = SENTENCES[1:7]  # none has a word of the transcript's
    with Engine(starter_with(path, tmp_path), device="cpu", dtype="float32") as engine:
        loop = loop_of(engine)
        fed = record_calls(monkeypatch, loop.lm.lm, "forward", lambda ids, *_: ids.tolist())
        speeches = [spoken(engine, path, text, VOICES[i % 2]) for i, text in enumerate(sentences)]
        config = loop.lm.lm.config
    text = bytes(i - config.logits for ids in fed for i in ids if i >= config.logits)
    assert (b"morning light" in text) == ("prompt" in path)
    assert any(len(ids) in (20, 21) and ids[-1] >= config.logits for ids in fed) == ("streamed" in path)
    error, heard = listen(whisper, speeches, sentences)
    assert error <= 0.1, heard
    assert not [word for word in ("light", "slowly", "harbor", "boats") if word in " ".join(heard).lower()]
