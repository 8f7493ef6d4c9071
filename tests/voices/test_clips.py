"""Sound in: reading users' files, and making them fit to enrol."""

import io
import random
import socket
import struct

import av
import numpy as np
import pytest
import soxr

from cosyserve import InvalidRequestError
from cosyserve.audio import decode as decoding
from cosyserve.audio.decode import decode
from cosyserve.audio.encode import ENCODERS
from cosyserve.voices.condition import reference_clip, source_pieces
from tests.clips import RATE, TRANSCRIPT, file_of, silence, speech, strongest, tone
from tests.support import record_calls

KINDS = {
    "44.1 kHz stereo": {"rate": 44100, "layout": "stereo"},
    "24-bit": {"codec": "pcm_s24le", "rate": 48000},
    "float at 96 kHz": {"codec": "pcm_f32le", "rate": 96000},
    "an odd rate": {"rate": 44101},
    "8 kHz mu-law": {"codec": "pcm_mulaw", "rate": 8000},
    "mp3": {"container": "mp3", "codec": "libmp3lame"},
    "m4a": {"container": "ipod", "codec": "aac"},
    "aac": {"container": "adts", "codec": "aac"},
    "webm": {"container": "webm", "codec": "libopus"},
    "ogg": {"container": "ogg", "codec": "libopus"},
    "flac": {"container": "flac", "codec": "flac"},
    "aiff": {"container": "aiff", "codec": "pcm_s16be"},
    "caf in 7.1": {"container": "caf", "codec": "alac", "layout": "7.1(wide)"},
    "one dead channel": {"layout": "stereo", "gains": [0, 1]},
    "opposite channels": {"layout": "stereo", "gains": [1, -1]},
}


def conditioned(samples, transcript=None, **kind):
    return reference_clip(file_of(samples, **kind), transcript, "audio")


def patched(data, offset, layout, value):
    return data[:offset] + struct.pack(layout, value) + data[offset + struct.calcsize(layout) :]


@pytest.mark.parametrize("kind", KINDS)
def test_reference_clip_of_every_kind_is_read_alike(kind):
    clip, plain = conditioned(speech(), TRANSCRIPT, **KINDS[kind]), conditioned(speech())
    assert clip.seconds == pytest.approx(plain.seconds, abs=0.1)
    assert clip.samples.std() == pytest.approx(plain.samples.std(), rel=0.05)
    assert ["telephone" in warning for warning in clip.warnings] == [True] * ("8 kHz" in kind)


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le"])
def test_every_sample_format_has_the_same_scale(codec):
    samples, rate = decode(file_of(speech(), codec=codec, layout="stereo"), 30)
    assert (rate, samples.dtype) == (RATE, np.float32)
    assert np.abs(samples - speech()).max() < (0.01 if codec == "pcm_u8" else 1e-6)


@pytest.mark.parametrize("name", ["wav", "mp3", "aac", "opus", "flac"])
def test_our_own_streams_are_clips_though_their_headers_have_no_length(name):
    encoder = ENCODERS[name](RATE)
    clip = reference_clip(encoder.encode(speech()) + encoder.finish(), TRANSCRIPT, "audio")
    assert (clip.seconds, clip.warnings) == (pytest.approx(conditioned(speech()).seconds, abs=0.05), ())


def test_a_tag_that_is_not_utf_8_does_no_harm():
    data = file_of(speech())
    assert np.array_equal(decode(data.replace(b"Lavf", "Zoë!".encode("latin-1")), 30)[0], speech())
    assert b"Lavf" in data


def test_a_video_gives_its_sound():
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as output:
        picture = output.add_stream("mpeg4", 1, width=64, height=64)
        sound = output.add_stream("aac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(speech()[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        black = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))
        output.mux(picture.encode(black) + picture.encode(None) + sound.encode(frame) + sound.encode(None))
    assert len(decode(file.getvalue(), 30)[0]) == pytest.approx(len(speech()), abs=1024)


def test_files_joined_end_to_end_may_change_their_rate():
    parts = [file_of(tone(1, 440), "mp3", "libmp3lame", rate) for rate in (32000, 44100)]
    samples, rate = decode(b"".join(parts), 30)
    assert len(samples) / rate == pytest.approx(2, abs=0.2)
    assert strongest(samples[-rate // 2 :], rate) == pytest.approx(440, abs=2)


BAD = {
    "empty": (lambda: b"", "empty"),
    "a header alone": (lambda: file_of(speech())[:78], "empty"),
    "text": (lambda: TRANSCRIPT.encode() * 100, "isn't audio.*wav, mp3"),
    "not bytes": (lambda: "clip.wav", "bytes, not str"),
    "digital silence": (lambda: file_of(silence(5)), "silent"),
    "an empty room": (lambda: file_of(silence(5, 1e-3)), "silent"),
    "an offset": (lambda: file_of(silence(5) + 0.2), "silent"),
    "a click": (lambda: file_of(np.concatenate([silence(2), tone(0.01, 900), silence(2)])), "silent"),
    "0.1 s": (lambda: file_of(speech()[9600:12000]), r"too short: 0.10 s.*0.5 s"),
    "0.2 s in silence": (lambda: file_of(np.concatenate([silence(2), tone(0.2, 200), silence(2)])), "too short"),
    "31 s": (lambda: file_of(np.tile(speech(), 8)), "limit of 30 s"),
    "NaN": (lambda: file_of(np.append(speech(), np.float32("nan")), codec="pcm_f32le"), "NaN"),
    "huge samples": (lambda: file_of(speech() * np.float32(1e30), codec="pcm_f32le"), "huge"),
    "1 Hz": (lambda: patched(file_of(speech()), 24, "<I", 1), "1 Hz.*8,000 to 384,000"),
    "2 GHz": (lambda: patched(file_of(speech()), 24, "<I", 2 * 10**9), "8,000 to 384,000"),
    "64 channels": (lambda: patched(file_of(speech()), 22, "<H", 64), "64 channels; the limit is 8"),
    "no channels": (lambda: patched(file_of(speech()), 22, "<H", 0), "damaged"),
}


@pytest.mark.parametrize("kind", BAD)
def test_bad_clip_names_the_cause_and_the_limit(kind):
    make, message = BAD[kind]
    with pytest.raises(InvalidRequestError, match=message) as caught:
        reference_clip(make(), TRANSCRIPT, "ref_audio")
    assert caught.value.param == "ref_audio"


def test_bad_clip_of_ten_minutes_is_refused_after_thirty_seconds_are_decoded(monkeypatch):
    decoded = record_calls(monkeypatch, decoding, "_channels", lambda frame, _: frame.samples / frame.rate)
    with pytest.raises(InvalidRequestError, match="limit of 30 s"):
        decode(file_of(speech(), "adts", "aac", 8000) * 155, 30)
    assert 29 < sum(decoded) < 30.2


def test_a_clip_of_exactly_the_limit_is_kept_whole_and_too_many_bytes_are_refused(monkeypatch):
    data = file_of(np.resize(speech()[2400:-7200], 30 * RATE))
    assert reference_clip(data, None, "audio").seconds == 30
    monkeypatch.setattr(decoding, "MAX_BYTES", 1 << 20)
    with pytest.raises(InvalidRequestError, match="limit of 1 MiB"):
        decode(data, 30)


def test_no_network_and_no_other_file_is_opened_for_a_playlist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(file_of(speech()))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.aac"
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{address}\n#EXT-X-ENDLIST\n"
        for playlist in (hls, "ffconcat version 1.0\nfile a.wav\n"):
            with pytest.raises(InvalidRequestError, match="isn't audio"):
                decode(playlist.encode(), 30)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("room", [0, 3e-4, 3e-3])
def test_clip_edges_lose_their_silence_but_keep_a_short_tail(room):
    samples = np.concatenate([silence(3), speech(), silence(2)])
    clip = conditioned(samples + silence(9, room)[: len(samples)])
    loud = np.flatnonzero(np.abs(clip.samples) > 0.05) / RATE
    spoken = np.flatnonzero(np.abs(conditioned(speech()).samples) > 0.05) / RATE
    assert loud[-1] - loud[0] == pytest.approx(spoken[-1] - spoken[0], abs=0.02)
    assert 0.05 < loud[0] < 0.25
    assert 0.15 < clip.seconds - loud[-1] < 0.5
    assert clip.warnings == ()


@pytest.mark.parametrize("kind", ["24-bit", "mp3", "m4a", "webm"])
@pytest.mark.parametrize("voice", ["john", "ljspeech"])
def test_clip_edges_cut_inside_the_last_word_warn_and_gain_a_pause(voice, kind):
    inside = np.flatnonzero(np.abs(speech(voice)) > 0.15)[-1] - 600
    clip = conditioned(speech(voice)[:inside], **KINDS[kind])
    assert any("last word" in warning for warning in clip.warnings)
    assert np.abs(clip.samples[-clip.rate // 10 :]).max() < 0.01


@pytest.mark.parametrize("gain", [0.01, 30000])
def test_quiet_clip_or_loud_is_levelled_and_trimmed_like_any_other(gain):
    clip = conditioned(speech() * np.float32(gain), codec="pcm_f32le" if gain > 1 else "pcm_s16le")
    plain = conditioned(speech())
    assert clip.seconds == pytest.approx(plain.seconds, abs=0.05)
    assert clip.samples.std() == pytest.approx(plain.samples.std(), rel=0.02)
    assert clip.warnings == ()


@pytest.mark.parametrize(
    ("make", "transcript", "warned"),
    [
        (lambda: np.concatenate([speech()[:40000], silence(0.5)]), None, "only 1."),
        (lambda: np.tile(speech(), 6), None, "past 20 s"),
        (lambda: np.concatenate([speech(), silence(3), speech()]), None, "pause of 3."),
        (lambda: np.clip(8 * speech(), -1, 1), None, "clipped"),
        (lambda: np.pad(speech(), (0, 9600)) + silence(5, 0.02)[: len(speech()) + 9600], None, "noise"),
        (lambda: soxr.resample(speech()[::3], 8000, RATE), None, "telephone"),
        (speech, "Hello.", "too short"),
        (speech, TRANSCRIPT * 3, "too long"),
        (speech, "清晨的阳光慢慢照进港口，船都出海了。", None),
    ],
)
def test_each_thing_that_hurts_a_clone_has_its_own_warning(make, transcript, warned):
    warnings = conditioned(make(), transcript).warnings
    assert [warned in warning for warning in warnings] == [True] * bool(warned), warnings


def test_a_source_is_cut_in_its_pauses_and_keeps_its_timing():
    samples = np.concatenate([silence(1), np.tile(speech(), 8)])
    pieces = source_pieces(file_of(samples), "audio")
    assert len(pieces) > 2
    assert sum(len(piece.samples) for piece in pieces) == len(samples)
    assert all(1 <= piece.seconds <= 12 and len(piece.samples) % 960 == 0 for piece in pieces)
    assert max(np.abs(piece.samples[-480:]).max() for piece in pieces) < 0.01


@pytest.mark.parametrize("kind", ["24-bit", "float at 96 kHz", "mp3", "m4a", "webm", "ogg", "flac", "aiff"])
def test_any_damaged_clip_gives_sound_or_a_typed_error(kind):
    rng, whole, outcomes = random.Random(kind), file_of(speech()[:RATE], **KINDS[kind]), set()
    for _ in range(40):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 3, 30])):
            at, size = rng.randrange(min(len(data), rng.choice([60, 600, 10**9]))), rng.choice([1, 1, 4, 200])
            data[at : at + size] = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size, b"\x00"])
        try:
            clip = reference_clip(bytes(data[: rng.choice([None, None, rng.randrange(len(data))])]), None, "audio")
        except InvalidRequestError:
            outcomes.add("refused")
        else:
            assert 0.01 < np.abs(clip.samples).max() <= 1
            outcomes.add("sound")
    assert outcomes == {"sound", "refused"}
