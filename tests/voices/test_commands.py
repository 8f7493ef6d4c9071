"""`cosyserve voices` and `cosyserve convert`."""

import json
import subprocess
import sys

import pytest
import torch

from cosyserve.audio.decode import decode
from cosyserve.cli.main import main
from cosyserve.models.checkpoint import Checkpoint
from tests.clips import TRANSCRIPT, file_of, pitch, speech
from tests.support import ROOT


@pytest.fixture(autouse=True)
def folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "low.wav").write_bytes(file_of(speech("john"), "mp3", "libmp3lame"))  # an mp3 named .wav
    (tmp_path / "phone.wav").write_bytes(file_of(speech("ljspeech"), codec="pcm_mulaw", rate=8000))


def test_voices_are_added_imported_listed_and_removed_with_no_network_that_speaks(monkeypatch, capsys, caplog):
    monkeypatch.delattr(Checkpoint, "_open")
    torch.save({"tuned": {"embedding": torch.ones(1, 192)}}, "spk2info.pt")
    assert main(["voices", "add", "Ada", "phone.wav"]) == 0
    assert "telephone" in caplog.text
    assert main(["voices", "add", "Bo", "low.wav", "--transcript", TRANSCRIPT]) == 0
    assert main(["voices", "import", "spk2info.pt"]) == 0
    assert main(["voices", "remove", "ada"]) == 0
    capsys.readouterr()
    assert main(["voices", "list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [voice["name"] for voice in listed] == ["ljspeech", "john", "Bo", "tuned"]
    assert listed[2]["transcript"] == TRANSCRIPT
    code = """
import sys
sys.modules["torch"] = None
from cosyserve.cli.main import main
sys.exit(main(["voices", "remove", "tuned"]) or main(["voices", "list"]))
"""
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    assert [line.split()[-1] for line in lines] == ["tuned", "ljspeech", "john", "Bo"]


def test_convert_keeps_the_timing_and_takes_the_other_voices_pitch(tmp_path):
    assert main(["convert", "low.wav", "-o", "high.flac", "--voice", "ljspeech", "--device", "cpu"]) == 0
    samples, rate = decode((tmp_path / "high.flac").read_bytes(), 30)
    assert (len(samples), rate) == (len(speech()), 24000)
    assert 160 < pitch(samples) < 280


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("voices add Ada absent.wav", "'absent.wav' can't be read"),
        ("voices add Ada low.wav --model seeded", "can't clone"),
        ("voices remove Ada", "no stored voice 'Ada'"),
        ("voices import low.wav", "not a spk2info.pt"),
        ("convert absent.wav -o a.wav --model nothing", "can't be read"),
        ("convert low.wav -o a.txt --model nothing", ".flac"),
        ("convert low.wav -o low.wav --model nothing", "would be lost"),
        ("convert low.wav -o a.mp3 --sample-rate 9000 --model nothing", "no sample rate of 9000"),
        ("convert low.wav -o a.wav --speed 5 --model nothing", "0.25 to 4"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(capsys, arguments, named):
    assert main(arguments.split()) == 1
    assert named in capsys.readouterr().err
