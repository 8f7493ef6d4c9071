"""`cosyserve batch --score` tells good files from bad ones."""

import json

import numpy as np
import pytest

from cosyserve.audio.encode import encode_whole
from cosyserve.batch.manifest import open_manifest
from cosyserve.batch.whisper import heard_rate, language_of
from cosyserve.cli.main import main
from tests.support import SENTENCES

pytestmark = pytest.mark.online


@pytest.mark.heavy
def test_each_score_finds_its_own_kind_of_fault(engine, whisper, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("cosyserve.batch.scores.Whisper", lambda _: whisper)
    text, names = "Good evening, and thank you for calling.", ["good", "words", "voice", "noise"]
    (tmp_path / "rows.lst").write_text("".join(f"{name}|{text}\n" for name in names))
    command = ["batch", str(tmp_path / "rows.lst"), "-o", str(tmp_path), "--seed", "0"]
    assert main(command) == 0
    good = engine.speak(text, seed=0).samples
    spoiled = {
        "words": engine.speak("Please close the door.", seed=0).samples,
        "voice": engine.speak(text, "john", seed=0).samples,
        "noise": good + np.random.default_rng(0).normal(0, 0.02, len(good)).astype(np.float32),
    }
    with open_manifest(tmp_path) as manifest:
        for name, samples in spoiled.items():
            manifest.add(f"{name}.wav", encode_whole("wav", samples, 24000), manifest.entries[f"{name}.wav"])
    capsys.readouterr()

    assert main([*command, "--score"]) == 0
    printed, lines = capsys.readouterr().out, (tmp_path / "manifest.jsonl").read_text().splitlines()
    scores = {entry["id"]: entry["scores"] for entry in map(json.loads, lines)}
    assert (scores["good"]["units"], scores["good"]["errors"] <= 1, scores["words"]["errors"] >= 6) == (7, True, True)
    assert scores["good"]["similarity"] > scores["voice"]["similarity"] + 0.2
    assert scores["good"]["dnsmos_p808"] > scores["noise"]["dnsmos_p808"] + 0.2
    assert f"({sum(score['errors'] for score in scores.values())} of 28)" in printed
    assert "words.wav" in printed.splitlines()[2]

    monkeypatch.setattr("cosyserve.engine.engine.Engine", None)  # all is kept, so no model is loaded
    assert main([*command, "--score"]) == 0
    assert capsys.readouterr().out == printed


def test_a_row_with_no_words_is_scored_too(whisper, tmp_path, monkeypatch):
    monkeypatch.setattr("cosyserve.batch.scores.Whisper", lambda _: whisper)
    (tmp_path / "rows.lst").write_text("a|...\n")
    command = ["batch", str(tmp_path / "rows.lst"), "-o", str(tmp_path)]
    assert main(command) == 0
    with open_manifest(tmp_path) as manifest:
        manifest.add("a.wav", encode_whole("wav", np.zeros(1, np.float32), 24000), manifest.entries["a.wav"])
    assert main([*command, "--score"]) == 0
    scores = json.loads((tmp_path / "manifest.jsonl").read_text())["scores"]
    assert scores["units"] == 0
    assert np.isfinite([scores["similarity"], scores["dnsmos_p808"]]).all()


def test_speech_longer_than_whispers_window_is_heard_to_its_end(engine, whisper):
    speech = engine.speak(f"{' '.join(SENTENCES[:12])} Good evening, and thank you for calling.", seed=0)
    assert speech.duration > 32
    assert "thank you" in whisper.transcribe([heard_rate(speech.samples, speech.sample_rate)])[0].lower()[-40:]


@pytest.mark.parametrize(
    ("text", "given", "heard", "expected"),
    [
        ("It's twenty (or so) dollars. [breath]", None, "it is 20 or so dollars", (0, 6)),
        ("Read [the manual] <strong>and</strong> <the rest>.", None, "read the manual and the rest", (0, 6)),
        ("One cat sat down.", None, "one hat sat", (2, 4)),
        ("这里有十二个人。", None, "這裡有12個仁", (1, 7)),
        ("Guten Tag, Welt!", "de-DE", "guten Tag", (1, 3)),
        ("...", None, "you", (1, 0)),
    ],
)
def test_errors_are_counted_in_words_or_characters(whisper, text, given, heard, expected):
    assert whisper.errors(text, heard, language_of(text, given)) == expected
