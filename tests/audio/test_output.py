"""Sound out: speed, sample rate and every format, all streamed."""

import gc
import io

import av
import numpy as np
import pytest
import soxr

from cosyserve import InvalidRequestError
from cosyserve.audio.encode import ENCODERS, MPEG_RATES
from cosyserve.audio.shape import Shaper
from tests.clips import RATE, pitch, silence, speech, strongest, tone, unevenly

RAW = {"pcm": "s16le", "mulaw": "mulaw", "alaw": "alaw"}
HEADERS = {"wav": b"RIFF", "flac": b"fLaC", "opus": b"OpusHead"}
ENDING_IN_A_BEEP = np.concatenate([tone(2, 220), silence(0.27), tone(0.1, 1000)])


def shaped(chunks, **options):
    shaper = Shaper(**options)
    return [shaper.push(chunk, index == len(chunks) - 1) for index, chunk in enumerate(chunks)]


def played(data, name, rate):
    """Samples and rate, as FFmpeg's own demuxers and decoders give them."""
    options = {"sample_rate": str(rate)} if name in RAW else {}
    with av.open(io.BytesIO(data), "r", RAW.get(name), options) as file:
        floats = av.AudioResampler("flt")
        frames = [done for frame in file.decode(audio=0) for done in floats.resample(frame)]
    assert frames[0].layout.nb_channels == 1
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].rate


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 24000, 44100, 48000])
@pytest.mark.parametrize("name", ENCODERS)
def test_containers_have_one_header_and_keep_the_last_beep(name, rate):
    encoder = ENCODERS[name](rate)
    writes = [*map(encoder.encode, shaped(unevenly(ENDING_IN_A_BEEP), sample_rate=rate)), encoder.finish()]
    data = b"".join(writes)
    if name in HEADERS:
        assert data.count(HEADERS[name]) == 1
    samples, found = played(data, name, rate)
    assert found == (48000 if name == "opus" else rate)
    padding = 2400 / rate if name in ("mp3", "aac") else 0.001  # these two can't say where they begin and end
    assert -0.001 <= len(samples) / found - 2.37 <= padding
    loud = np.flatnonzero(np.abs(samples) > 0.25)
    beep = samples[loud[np.diff(loud).argmax() + 1] : loud[-1]]
    assert len(beep) / found == pytest.approx(0.1, abs=0.01)
    assert strongest(beep, found) == pytest.approx(1000, abs=5)


@pytest.mark.parametrize("name", ENCODERS)
def test_containers_send_most_of_a_first_chunk_at_once(name):
    samples, rate = played(ENCODERS[name](RATE).encode(speech()[:12000]), name, RATE)
    assert len(samples) / rate > (0.42 if name == "opus" else 0.35)


@pytest.mark.parametrize("name", ENCODERS)
def test_any_rate_is_encoded_or_refused_by_name(name):
    for rate in (8001, 20000, 47999):
        if name in ("mp3", "aac"):
            with pytest.raises(InvalidRequestError, match=f"{rate}.*{MPEG_RATES[0]}") as caught:
                ENCODERS[name](rate)
            assert caught.value.param == "sample_rate"
            continue
        encoder = ENCODERS[name](rate)
        data = encoder.encode(Shaper(1, rate).push(tone(0.5, 440), True)) + encoder.finish()
        samples, found = played(data, name, rate)
        assert (len(samples) / found, strongest(samples, found)) == pytest.approx((0.5, 440), rel=0.005)


@pytest.mark.parametrize("name", ["wav", "flac"])
def test_a_known_length_is_in_the_header_and_nothing_is_lost(name):
    encoder = ENCODERS[name](RATE, len(speech()))
    data = encoder.encode(speech()) + encoder.finish()
    assert av.open(io.BytesIO(data)).streams.audio[0].duration == len(speech())
    assert np.abs(played(data, name, RATE)[0] - speech()).max() <= 1 / 32767


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_clips_rather_than_wraps_and_can_be_dropped_unfinished(name):
    encoder = ENCODERS[name](RATE)
    samples, rate = played(encoder.encode(tone(1, 200, level=1.5)), name, RATE)
    assert np.abs(np.diff(samples[rate // 4 :])).max() < 0.3
    del encoder
    gc.collect(1)


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.5, 0.9, 1.1, 2, 3, 4])
def test_speed_changes_the_length_and_not_the_pitch(speed):
    chunks = shaped(np.array_split(speech(), 4), speed=speed)
    assert all(len(chunk) > 0.7 * RATE / speed for chunk in chunks)
    whole = np.concatenate(chunks)
    assert abs(len(whole) - len(speech()) / speed) <= 1
    assert pitch(whole) == pytest.approx(pitch(speech()), rel=0.06)
    assert np.array_equal(np.concatenate(shaped(unevenly(speech()), speed=speed)), whole)


@pytest.mark.parametrize("speed", [0.25, 0.5, 2, 4])
def test_speed_keeps_the_last_beep_and_works_on_the_shortest_audio(speed):
    whole = np.concatenate(shaped(unevenly(ENDING_IN_A_BEEP), speed=speed))
    assert strongest(whole[: int(RATE / speed)]) == pytest.approx(220, abs=1)
    ending = whole[-int(0.15 * RATE / speed) :]
    assert strongest(ending) == pytest.approx(1000, abs=20)
    assert (ending**2).sum() > 0.6 * (tone(0.1 / speed, 1000) ** 2).sum()
    assert whole[-1] == 0
    for count in (0, 1, 960):
        assert len(Shaper(speed).push(tone(1, 220)[:count], True)) == np.ceil(count / speed)


def test_telephone_streamed_equals_a_one_shot_resample():
    streamed, whole = np.concatenate(shaped(unevenly(speech()), sample_rate=8000)), soxr.resample(speech(), RATE, 8000)
    assert streamed.shape == whole.shape
    assert np.abs(streamed - whole).max() < 1e-6


@pytest.mark.parametrize("rate", [8000, 11025, 24000, 44100])
@pytest.mark.parametrize("speed", [0.25, 1, 1.3, 4])
def test_whole_samples_in_every_write_at_every_rate_and_speed(rate, speed):
    square = np.sign(tone(0.3, 200)) * np.float32(0.99)
    chunks = shaped([*unevenly(square), silence(0.133), square], speed=speed, sample_rate=rate)
    assert all(chunk.dtype == np.float32 and np.abs(chunk).max(initial=0) <= 1 for chunk in chunks)
    writes = list(map(ENCODERS["pcm"](rate).encode, chunks))
    assert [len(write) for write in writes] == [2 * len(chunk) for chunk in chunks]
    assert sum(map(len, chunks)) == pytest.approx(0.733 * rate / speed, abs=3)


@pytest.mark.parametrize(
    ("param", "values"),
    [
        ("speed", [0, 0.24, 4.1, -1, np.nan, np.inf, "2", True]),
        ("sample_rate", [7999, 48001, 16, 8000.5, np.nan, "8000"]),
    ],
)
def test_a_speed_or_rate_out_of_range_names_the_range(param, values):
    for value in values:
        with pytest.raises(InvalidRequestError, match=r"from (0.25 to 4|8000 to 48000)") as caught:
            Shaper(**{param: value})
        assert caught.value.param == param
