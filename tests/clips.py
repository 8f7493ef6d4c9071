"""Making sounds and audio files, and measuring them."""

import io

import av
import numpy as np
import soxr

from cosyserve.assets import ASSETS
from cosyserve.audio.clips import read_bundled_clip

RATE = 24000
TRANSCRIPT = "The morning light came slowly over the harbor, and the boats went out."


def speech(voice="john"):
    """3.88 s of TRANSCRIPT."""
    return read_bundled_clip(ASSETS / "voices" / f"{voice}.wav")[0]


def silence(seconds, level=0.0):
    return np.random.RandomState(0).normal(0, level, int(seconds * RATE)).astype(np.float32)


def tone(seconds, hertz, level=0.5):
    return (level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)).astype(np.float32)


def file_of(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono", gains=None):
    """Samples at 24 kHz as a file's bytes. `gains` has one for each channel."""
    samples = samples if rate == RATE else soxr.resample(samples, RATE, rate)
    gains = np.array(gains or [1] * av.AudioLayout(layout).nb_channels, np.float32)
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray((samples[:, None] * gains).reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def unevenly(samples, seed=0):
    """Chunks of any size, an empty one and a single sample among them."""
    cuts = np.random.RandomState(seed).randint(len(samples), size=7)
    return np.split(samples, np.sort([*cuts, cuts[0], cuts[1] + 1]))


def strongest(samples, rate=RATE):
    """The loudest frequency."""
    return np.abs(np.fft.rfft(samples * np.hanning(len(samples)), 4 * rate)).argmax() / 4


def pitch(samples):
    """The median over the loud frames of the strongest period from 80 to 300 Hz."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, 1200)[::600]
    correlation = np.fft.irfft(np.abs(np.fft.rfft(frames[frames.std(1) > 0.05], 2400)) ** 2)
    return RATE / float(80 + np.median(correlation[:, 80:300].argmax(1)))
