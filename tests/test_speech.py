"""What a Speech does by itself: its file, its plot and its player."""

import base64
import errno
import io
import os
import re
import sys
import wave

import av
import numpy as np
import pytest

from cosyserve import ConfigurationError, InvalidRequestError, Speech
from cosyserve.audio.encode import ENCODERS

RAW_SAMPLE_BYTES = {"pcm": 2, "mulaw": 1, "alaw": 1}


def tone(seconds=0.5, rate=24000):
    """1 kHz at half of full scale."""
    times = np.arange(round(seconds * rate)) / rate
    return Speech((0.5 * np.sin(2000 * np.pi * times)).astype(np.float32), rate, [])


def seconds_in(data):
    with av.open(io.BytesIO(data)) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


def test_duration_follows_the_rate():
    assert tone(0.25, 8000).duration == 0.25


@pytest.mark.parametrize("name", ENCODERS)
def test_save_writes_the_format_of_the_suffix(tmp_path, name):
    path = tmp_path / f"out.{name.upper()}"
    tone().save(str(path))
    assert list(tmp_path.iterdir()) == [path]
    if name in RAW_SAMPLE_BYTES:
        assert path.stat().st_size == 12000 * RAW_SAMPLE_BYTES[name]
    else:
        assert 0.5 <= round(seconds_in(path.read_bytes()), 3) < 0.62  # lossy codecs pad


def test_a_saved_wav_states_its_length_and_rate(tmp_path):
    speech = tone(rate=16000)
    speech.save(tmp_path / "out.wav")
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert (file.getnframes(), file.getframerate()) == (8000, 16000)
        assert np.abs(np.frombuffer(file.readframes(8000), "<i2") / 32767 - speech.samples).max() < 1e-4


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("out.txt", InvalidRequestError, r"out\.txt must end in .*\.wav"),
        ("absent/out.wav", FileNotFoundError, r"absent/out\.wav"),
        ("folder.wav", IsADirectoryError, r"folder\.wav"),
    ],
)
def test_save_names_a_bad_path_and_leaves_nothing(tmp_path, name, error, words):
    (tmp_path / "folder.wav").mkdir()
    with pytest.raises(error, match=words):
        tone().save(tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder.wav"]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "out.wav"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*out\.wav"):
        tone().save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_save_keeps_a_link_and_its_files_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link.pcm"
    target.touch(0o600)
    link.symlink_to(target)
    tone().save(link)
    assert link.is_symlink()
    assert (target.stat().st_size, target.stat().st_mode & 0o777) == (24000, 0o600)


@pytest.mark.parametrize(("seconds", "media_type"), [(0.5, "audio/wav"), (61, "audio/mpeg")])
def test_the_player_holds_the_whole_sound(seconds, media_type):
    found = re.fullmatch(r'<audio controls .*src="data:(.*);base64,(.*)"></audio>', tone(seconds, 8000)._repr_html_())
    assert found[1] == media_type
    assert 0 <= seconds_in(base64.b64decode(found[2])) - seconds + 1e-6 < 0.3


@pytest.mark.parametrize("seconds", [0.5, 120])
def test_the_plot_puts_a_tone_at_its_pitch_and_level(pyplot, seconds):
    above, below, _ = tone(seconds, 16000).plot().axes
    assert (above.dataLim.ymin, above.dataLim.ymax) == pytest.approx((-0.5, 0.5))
    levels, extent = below.images[0].get_array(), below.images[0].get_extent()
    assert list(extent) == [0, seconds, 0, 8]
    assert levels.shape[1] <= 2000
    middle = levels[:, levels.shape[1] // 2]
    assert (8 * middle.argmax() / (len(middle) - 1), middle.max()) == pytest.approx((1, -6), abs=0.05)


def test_an_empty_chunk_has_a_plot_and_a_player(pyplot):
    tone(0).plot().savefig(io.BytesIO())
    assert "0.0 seconds" in tone(0)._repr_html_()


def test_plot_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ConfigurationError, match="pip install matplotlib"):
        tone().plot()
