"""The model's audio at another speed and sample rate, a chunk at a time."""

import contextlib
import math
from fractions import Fraction
from typing import Any

import numpy as np

from cosyserve.audio.clips import Samples
from cosyserve.audio.packages import need
from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError

SOURCE_RATE = 24000
MIN_SPEED, MAX_SPEED = 0.25, 4.0
MIN_RATE, MAX_RATE = 8000, 48000
FADE = SOURCE_RATE // 250
STEP = 960  # each atempo holds back as much as it is given at once
_NUMBER = int, float, np.integer, np.floating


class Shaper:
    """One for each stream. The result doesn't depend on how the input is cut into chunks."""

    def __init__(self, speed: float = 1.0, sample_rate: int = SOURCE_RATE) -> None:
        self.speed, self.sample_rate = _checked_speed(speed), checked_rate(sample_rate)
        self._stretch = _Stretch(self.speed) if speed != 1 else None
        self._resampler = None
        if sample_rate != SOURCE_RATE:
            self._resampler = need("soxr", "Another sample rate").ResampleStream(SOURCE_RATE, self.sample_rate, 1)

    def push(self, samples: Samples, last: bool = False, speed: float | None = None) -> Samples:
        """What is ready, which may be nothing. `last` gives the rest. These samples may have a `speed` of their own."""
        speed, earlier = speed or self.speed, []
        if speed != (self._stretch.speed if self._stretch else 1):
            earlier = [self._stretch.push(np.zeros(0, np.float32), last=True)] if self._stretch else []
            self._stretch = _Stretch(speed) if speed != 1 else None
        if self._stretch:
            samples = self._stretch.push(samples, last)
        if earlier:
            samples = np.concatenate([*earlier, samples])
        if self._resampler:  # its filter overshoots
            samples = np.clip(self._resampler.resample_chunk(np.ascontiguousarray(samples, np.float32), last), -1, 1)
        return samples


def _checked_speed(speed: Any) -> float:
    if isinstance(speed, bool) or not isinstance(speed, _NUMBER) or not MIN_SPEED <= speed <= MAX_SPEED:
        raise InvalidRequestError(f"speed must be from {MIN_SPEED} to {MAX_SPEED:g}, not {shown(speed)}.", "speed")
    return float(speed)


def checked_rate(rate: Any) -> int:
    if not isinstance(rate, _NUMBER) or not MIN_RATE <= rate <= MAX_RATE or rate != int(rate):
        raise InvalidRequestError(
            f"sample_rate must be a whole number of Hz from {MIN_RATE} to {MAX_RATE}, not {shown(rate)}.", "sample_rate"
        )
    return int(rate)


class _Stretch:
    """FFmpeg's atempo, which keeps the pitch, held to a length of exactly input / speed."""

    def __init__(self, speed: float) -> None:
        self._av = av = need("av", "Another speed")
        self.speed, self._taken, self._given = speed, 0, 0
        self._held = np.zeros(0, np.float32)
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        stages = 1 if 0.5 <= speed <= 2 else 2  # beyond those, one stage refuses or skips input
        graph.link_nodes(
            graph.add_abuffer(sample_rate=SOURCE_RATE, format="flt", layout="mono", time_base=Fraction(1, SOURCE_RATE)),
            *(graph.add("atempo", repr(speed ** (1 / stages))) for _ in range(stages)),
            graph.add("abuffersink"),
        ).configure()

    def push(self, samples: Samples, last: bool) -> Samples:
        self._taken += len(samples)
        due = math.ceil(self._taken / self.speed) - self._given
        self._feed(samples)
        while last and len(self._held) < due:  # atempo's own flush drops the end; silence pushes it out
            self._feed(np.zeros(2048, np.float32))
        count = due if last else max(0, min(due, len(self._held)) - FADE)
        ready, self._held = self._held[:count], self._held[count:]
        self._given += count
        if last and count >= FADE:  # the end may now fall in mid-wave
            ready[-FADE:] *= np.linspace(1, 0, FADE, dtype=np.float32)
        return ready

    def _feed(self, samples: Samples) -> None:
        pieces = [self._held]
        for start in range(0, len(samples), STEP):
            piece = np.ascontiguousarray(samples[None, start : start + STEP], np.float32)
            frame = self._av.AudioFrame.from_ndarray(piece, "flt", "mono")
            frame.sample_rate = SOURCE_RATE
            self._graph.push(frame)
            with contextlib.suppress(BlockingIOError):  # it needs more input
                while True:
                    pieces.append(self._graph.pull().to_ndarray()[0])
        self._held = np.concatenate(pieces)
