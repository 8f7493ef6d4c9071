"""`say` and `normalize`: text files in, audio and subtitles out."""

import contextlib
import io
import re
import sys
import textwrap
import wave

import av
import numpy as np
import pytest

from cosyserve import GenerationError
from cosyserve.assets import ASSETS
from cosyserve.cli.main import main

CHAPTER = "It cost $3.50 at the well-known café, and the boats went out.\n\nNobody stayed.\n"
SPOKEN = "It cost three dollars fifty cents at the well-known café, and the boats went out.\n\nNobody stayed.\n"


@pytest.fixture
def say(engine, tmp_path, monkeypatch):
    """Runs the command in an empty folder, on the tests' engine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cosyserve.engine.engine.Engine", lambda **_: contextlib.nullcontext(engine))
    return lambda *arguments: main(["say", *arguments, "--seed", "1"])


@pytest.mark.parametrize(
    "data",
    [
        *(CHAPTER.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *(f"\ufeff{CHAPTER}".encode(name) for name in ("utf-16-be", "utf-32-be")),
        f"{CHAPTER}\f\x1a".encode(),
        *(CHAPTER.replace("\n", end).encode() for end in ("\r\n", "\r")),
        *("\n\n".join(textwrap.fill(part, width) for part in CHAPTER.split("\n\n")).encode() for width in (12, 27)),
    ],
)
def test_every_form_of_a_file_gives_the_same_words(tmp_path, capsys, data):
    (tmp_path / "a.txt").write_bytes(data)
    assert main(["normalize", "-f", str(tmp_path / "a.txt")]) == 0
    assert capsys.readouterr().out == SPOKEN


def test_an_ambiguous_encoding_is_named_and_can_be_given(monkeypatch, capsys):
    def normalize(data, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return main(["normalize", "-", *flags]), "".join(capsys.readouterr())

    assert normalize(CHAPTER.encode("cp1252"), "--encoding", "cp1252") == (0, SPOKEN)
    for data, flags, named in [
        (b"Hi\n" + CHAPTER.encode("cp1252"), [], "isn't utf-8 on line 2. Name its encoding, as in --encoding cp1252"),
        (b"RIFF\0\0\0\0", [], "zero bytes"),
        (b"Hi", ["--encoding", "nothing"], "isn't a known text encoding"),
        (b"a" * 200_001, [], "200,000 characters"),
        (b"", [], "empty"),
    ]:
        status, printed = normalize(data, *flags)
        assert status == 1
        assert named in printed


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["Hello there.", "你好，世界", "你好\n", "我在北京", "一"])
def test_a_wide_encoding_with_no_mark_is_refused_until_it_is_named(tmp_path, capsys, text, encoding):
    (path := tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert main(["normalize", "-f", str(path)]) == 1
    assert "--encoding" in capsys.readouterr().err
    assert main(["normalize", "-f", str(path), "--encoding", encoding]) == 0
    assert capsys.readouterr().out.strip() == text.strip()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_that_is_also_valid_utf_8_gets_a_warning(tmp_path, caplog, encoding):
    (path := tmp_path / "a.txt").write_bytes("你好。".encode(encoding))
    assert main(["normalize", "-f", str(path)]) == 0
    assert "--encoding" in caplog.text


def test_a_pdfs_hyphenation_mark_is_left_out(tmp_path, capsys, caplog):
    (path := tmp_path / "a.txt").write_bytes(b"Hel\x02lo.")
    assert main(["normalize", "-f", str(path)]) == 0
    assert (capsys.readouterr().out, caplog.text) == ("Hello.\n", "")


def test_normalize_takes_a_text_and_a_language(capsys):
    assert main(["normalize", "**42**", "--language", "zh"]) == 0
    assert capsys.readouterr().out == "四十二\n"


def test_a_chapter_gets_a_progress_bar_and_subtitles_that_fit_its_audio(say, tmp_path, monkeypatch, capsys):
    (tmp_path / "a.txt").write_bytes("## Day 2\r\n\r\nIt cost\r\n**$3**.\r\n".encode("utf-16"))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert say("-f", "a.txt", "-o", "a.wav", "--subtitles", "a.vtt", "--speed", "2", "--sample-rate", "16000") == 0
    assert "100%" in capsys.readouterr().err
    with wave.open("a.wav") as file:
        assert (file.getframerate(), 44 + 2 * file.getnframes()) == (16000, (tmp_path / "a.wav").stat().st_size)
        seconds = file.getnframes() / 16000
    first, second = re.findall(r"00:00:(\S+) --> 00:00:(\S+)\n(.*)", (tmp_path / "a.vtt").read_text())
    assert (first[2], second[2]) == ("Day 2", "It cost $3.")
    assert 0 == float(first[0]) < float(first[1]) < float(second[0]) < float(second[1])
    assert float(second[1]) == pytest.approx(seconds, abs=0.05)


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "pcm", "mulaw", "alaw"])
def test_nothing_to_say_is_a_short_silence_in_every_format(say, tmp_path, name):
    assert say("❤️", "-o", f"a.{name}") == 0
    if name in ("pcm", "mulaw", "alaw"):
        assert (tmp_path / f"a.{name}").stat().st_size == (9600 if name == "pcm" else 1600)
        return
    with av.open(f"a.{name}") as file:
        assert name != "flac" or file.duration == 200_000
        assert 0.19 < sum(frame.samples / frame.sample_rate for frame in file.decode()) < 0.35


def test_the_flags_reach_the_engine(say, engine, tmp_path):
    clip = ASSETS / "voices" / "john.wav"
    assert say("Go 7", "-o", "a.pcm", "--no-normalize", "--ref-audio", str(clip)) == 0
    expected = engine.speak("Go 7", seed=1, normalize=False, ref_audio=clip).samples
    assert np.fromfile(tmp_path / "a.pcm", "<i2") / 32767 == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("failure", "status"), [(GenerationError("It broke."), 1), (KeyboardInterrupt(), 130)])
def test_a_failure_half_way_leaves_the_old_files(say, engine, tmp_path, monkeypatch, failure, status):
    silence = engine.speak(".")

    def stream(*_, **__):
        yield silence
        assert max(path.stat().st_size for path in tmp_path.iterdir()) > 9000, "audio is written as it comes"
        raise failure

    monkeypatch.setattr(engine, "stream", stream)
    for name in ("a.wav", "a.srt"):
        (tmp_path / name).write_text("old")
    assert say("Hi", "-o", "a.wav", "--subtitles", "a.srt") == status
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.wav": "old", "a.srt": "old"}
