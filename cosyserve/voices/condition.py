"""Makes a user's clip fit to enrol: trimmed, levelled, and with a warning for each thing that will hurt the clone."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cosyserve.audio.clips import Samples
from cosyserve.audio.decode import decode
from cosyserve.audio.encode import WavEncoder
from cosyserve.errors import InvalidRequestError

MAX_SECONDS, MIN_SECONDS = 30, 0.5
GOOD_SECONDS = 3, 20
MAX_SOURCE_SECONDS = 600
FRAMES = 50  # a second: levels are measured every 20 ms
ZEROS = -130  # dB: a frame below this is digital silence
LEAD, TAIL = 0.1, 0.2  # seconds of silence that stay
SPEECH_LEVEL, PEAK = 0.1, 0.95  # the RMS of the frames with speech, and what it may not push the peaks past
PIECE_TOKENS = 150, 300  # a source is cut at its quietest point 6 to 12 s after the last cut


@dataclass(frozen=True, eq=False)
class Clip:
    samples: Samples
    rate: int
    warnings: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def wav(self) -> bytes:
        return WavEncoder(self.rate, len(self.samples)).encode(self.samples)


@dataclass(frozen=True, eq=False)
class _Levels:
    """In dB. Speech is told from silence by the clip's own level, so a quiet clip is treated like a loud one."""

    frames: NDArray[np.float64]
    loud: float
    speech: NDArray[np.intp]  # the frames that hold it


def _measure(samples: Samples, rate: int, param: str) -> _Levels:
    hop, shortest = rate // FRAMES, f"It needs at least {MIN_SECONDS} s of speech"
    if len(samples) < MIN_SECONDS * rate:
        raise InvalidRequestError(f"The clip is too short: {len(samples) / rate:.2f} s. {shortest}.", param)
    frames = 10 * np.log10(samples[: len(samples) // hop * hop].reshape(-1, hop).var(1).astype(np.float64) + 1e-14)
    held = np.lib.stride_tricks.sliding_window_view(frames, 3).min(1)  # a click doesn't last three frames
    loud = float(np.sort(held)[-5:].mean())
    # Faint and steady is an empty room, whatever zeros it is padded with.
    if loud < -80 or (loud < -50 and loud - np.percentile(frames[frames > ZEROS], 10) < 6):
        raise InvalidRequestError(f"The clip is silent. {shortest}; check the microphone.", param)
    threshold = max(loud - 40, min(float(np.percentile(frames, 5)) + 6, loud - 20))
    speech = np.flatnonzero(np.convolve(held > threshold, np.ones(3)))
    if (seconds := len(speech) / FRAMES) < MIN_SECONDS:
        raise InvalidRequestError(f"The clip is too short: all but {seconds:.2f} s is silent. {shortest}.", param)
    return _Levels(frames, loud, speech)


def _levelled(samples: Samples, levels: _Levels) -> Samples:
    samples = samples - samples.mean()
    rms = np.sqrt(np.mean(10 ** (levels.frames[levels.speech] / 10)))
    peak = np.percentile(np.abs(samples), 99.99)  # one click doesn't set the level
    samples *= min(SPEECH_LEVEL / rms, PEAK / max(peak, rms))
    return np.clip(samples, -1, 1, out=samples)


def reference_clip(data: bytes, transcript: str | None, param: str) -> Clip:
    """Only silence is ever cut, so the transcript stays true."""
    samples, rate = decode(data, MAX_SECONDS, param)
    levels, hop = _measure(samples, rate, param), rate // FRAMES
    start = max(0, int(levels.speech[0]) * hop - int(LEAD * rate))
    end = (int(levels.speech[-1]) + 1) * hop + int(TAIL * rate)
    kept, fade = _levelled(samples[start:end], levels), np.linspace(0, 1, rate // 200, dtype=np.float32)
    kept[: len(fade)] *= fade
    kept[-len(fade) :] *= fade[::-1]
    # The model continues from the clip, and would finish its last sound unless a pause follows.
    kept = np.pad(kept, (0, max(0, min(end - start, MAX_SECONDS * rate) - len(kept))))
    return Clip(kept, rate, _warnings(samples, rate, levels, transcript))


def source_pieces(data: bytes, param: str) -> list[Clip]:
    """A clip to convert, levelled and in pieces of whole tokens. Its silences stay, so its timing does."""
    samples, rate = decode(data, MAX_SOURCE_SECONDS, param)
    levels, (least, most) = _measure(samples, rate, param), PIECE_TOKENS
    samples = _levelled(samples, levels)
    around = np.convolve(10 ** (levels.frames / 10), np.ones(8), "same")
    cuts, tokens = [0], len(samples) * 25 // rate
    while tokens - cuts[-1] > most:
        choices = np.arange(cuts[-1] + least, min(cuts[-1] + most, tokens - 25))
        cuts.append(int(choices[around[choices * rate // 25 // (rate // FRAMES)].argmin()]))
    samples = np.pad(samples, (0, -len(samples) % (rate // 25)))
    edges = [cut * rate // 25 for cut in cuts] + [len(samples)]
    return [Clip(samples[start:end], rate) for start, end in itertools.pairwise(edges)]


def _warnings(samples: Samples, rate: int, levels: _Levels, transcript: str | None) -> tuple[str, ...]:
    first, last = int(levels.speech[0]), int(levels.speech[-1])
    seconds, (short, long) = (last + 1 - first) / FRAMES, GOOD_SECONDS
    magnitudes, pause = np.abs(samples), np.diff(levels.speech).max() / FRAMES
    quietest = np.percentile(levels.frames[levels.frames > ZEROS], 3)
    ending = levels.frames[last - 1 : last + 1].max()
    # A codec may have put up to 80 ms of silence after the cut.
    abrupt = len(levels.frames) - last <= 6 and ending > max(levels.loud - 25, quietest + 6)
    # A Chinese, Japanese or Korean character takes about as long as three letters.
    letters = sum(3 if letter >= "\u2e80" else 1 for letter in re.findall(r"\w", transcript or ""))
    found = {
        f"The clip has only {seconds:.1f} s of speech; {short} to {long} s clone better.": seconds < short,
        f"The clip has {seconds:.0f} s of speech; past {long} s it mostly costs time and memory.": seconds > long,
        "The clip seems cut off inside its last word, which speech may then begin with. End it in a pause.": abrupt,
        f"The clip has a pause of {pause:.1f} s, which the voice may imitate.": pause > 2,
        "The clip is of telephone quality (8 kHz), so the voice will sound muffled. Record at 16 kHz or more.": (
            rate < 11025 or _share_above(samples, rate, 4400) < 1e-6
        ),
        "The clip is distorted: its peaks are clipped. Record at a lower level.": (
            np.mean(magnitudes > 0.98 * magnitudes.max()) > 0.002
        ),
        "The clip has steady noise or music, which the voice will copy. Record somewhere quiet.": (
            levels.loud - quietest < 22 and (levels.frames > ZEROS).mean() > 0.9
        ),
        f"The transcript seems too {'short' if letters < 4 * seconds else 'long'} for {seconds:.1f} s of speech. "
        "It must be the clip's exact words, or be left out.": transcript and not 4 <= letters / seconds <= 30,
    }
    return tuple(warning for warning, applies in found.items() if applies)


def _share_above(samples: Samples, rate: int, hertz: int) -> float:
    """Of the clip's energy."""
    frames = samples[: len(samples) // 512 * 512].reshape(-1, 512).astype(np.float64)
    power = (np.abs(np.fft.rfft(frames * np.blackman(512))) ** 2).sum(0)[2:]
    return float(power[512 * hertz // rate :].sum() / (power.sum() + 1e-30))
