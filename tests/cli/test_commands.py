"""The commands, and the README's examples."""

import json
import re
import socket
import wave

import httpx
import numpy as np
import pytest

from benchmarks.server import serving
from cosyserve.bench.load import Heard, summarise
from cosyserve.cli.commands.bench import describe
from cosyserve.cli.main import main
from tests.support import ROOT


def test_say_writes_a_wav_of_the_engines_speech(engine, tmp_path):
    flags = ["--voice", "john", "--seed", "2", "--device", "cpu", "--dtype", "float32"]
    assert main(["say", "Can you hear me?", "-o", str(tmp_path / "a.WAV"), *flags]) == 0
    expected = engine.speak("Can you hear me?", "john", seed=2).samples
    with wave.open(str(tmp_path / "a.WAV")) as file:
        assert (file.getframerate(), file.getnchannels(), file.getnframes()) == (24000, 1, len(expected))
        assert np.abs(np.frombuffer(file.readframes(len(expected)), "<i2") / 32767 - expected).max() < 1e-4


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["Hi", "-o", "old.txt"], ".wav"),
        (["Hi", "-o", "nowhere/a.wav"], "existing, writable folder"),
        (["", "-o", "old.wav"], "empty"),
        (["-f", "missing.txt", "-o", "old.wav"], "missing.txt"),
        (["Hi", "-o", "old.wav", "--subtitles", "a.txt"], ".srt, .vtt"),
        (["Hi", "-o", "old.wav", "--language", "xx"], "'xx' isn't known"),
        (["Hi", "-o", "old.wav", "--speed", "0"], "0.25"),
        (["Hi", "-o", "old.mp3", "--sample-rate", "9000"], "no sample rate of 9000"),
        (["Hi", "-o", "old.wav", "--instructions", "Whisper."], "no mode for instructions"),
        (["Hi", "-o", "old.wav", "--ref-audio", "missing.wav"], "missing.wav"),
        (["Hi", "-o", "old.wav", "--ref-audio", "old.wav"], "also an input"),
        (["Hi", "-o", "old.wav", "--voice", "nobody"], "no voice 'nobody'"),
        (["Hi", "-o", "old.wav", "--model", "nothing"], "'nothing' is not a folder"),
    ],
)
def test_say_names_what_is_wrong_and_keeps_the_old_file(tmp_path, monkeypatch, capsys, arguments, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.wav").write_text("old")
    assert main(["say", *arguments]) == 1
    assert named in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.wav", "old")]


def test_serve_reports_a_taken_port_before_loading(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--model", "nothing", "--port", str(taken.getsockname()[1])]) == 1
    assert "--port" in capsys.readouterr().err


def test_serve_says_what_the_starter_is_and_answers_the_readmes_request():
    body = json.loads(re.search(r"-d '(.*?)'", (ROOT / "README.md").read_text(), re.S)[1])
    with serving() as (url, log), httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        assert url.startswith("http://127.0.0.1:")
        assert "--model cosyvoice3" in log
        assert client.get("/health").status_code == 200
        assert len(client.post("/v1/audio/speech", json=body).raise_for_status().content) > 48000


def test_the_readmes_python_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1], {})
    assert "24000" in capsys.readouterr().out


def test_bench_prints_one_object(capsys):
    assert (
        main(["bench", "--model", "starter", "--device", "cpu", "--concurrency", "2", "--tokens", "30", "--json"]) == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert report["requests"] == 2
    assert 1 < report["audio_s"] < 2.41  # a long silence is withheld
    assert min(report["rtf"], report["first_audio_s"], report["audio_s_per_s"], report["floor_rtf"]) > 0
    assert min(report["stage_s_per_audio_s"][stage] for stage in ("lm", "flow", "vocoder")) > 0
    assert "floors" in describe(report)


def test_the_benchmarks_arithmetic():
    smooth, stuttering = Heard(10, [(11, 2), (12, 2)]), Heard(10, [(13, 1), (15, 1), (15.5, 1), (18, 1)])
    assert summarise([smooth, stuttering]) == {
        "requests": 2,
        "audio_s": 8,
        "rtf": (0.5 + 2) / 2,
        "first_audio_s": 2,
        "first_audio_p95_s": pytest.approx(2.9),
        "audio_s_per_s": 1,
        "underruns": 2,
    }
