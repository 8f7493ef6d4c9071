"""What the engine gives back."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from cosyserve.audio.encode import ENCODERS, encode_whole
from cosyserve.audio.plot import plot_samples
from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FinishReason = Literal["stop", "length"]
FaultKind = Literal["skipped", "repeated", "run_on"]
LOSSLESS_PLAYER_SECONDS = 60  # a player's sound is stored in the notebook, so a longer one is compressed


@dataclass(frozen=True)
class SpokenSegment:
    """Where one piece of the text was spoken, in seconds from the utterance's start."""

    text: str
    start: float
    end: float
    text_tokens: int


@dataclass(frozen=True)
class SpokenWord:
    """A word as it was written, and when it was spoken, in seconds from the utterance's start."""

    text: str
    start: float
    end: float
    text_start: int  # it stands at [text_start:text_end] in the caller's text
    text_end: int
    estimated: bool = False  # its times are a guess from its letters


@dataclass(frozen=True)
class SpokenMark:
    """When the speech reached one of SSML's marks."""

    name: str
    time: float


@dataclass(frozen=True)
class Fault:
    """Words that the model skipped or repeated, or the one after which it ran on. Its fields are as a word's."""

    kind: FaultKind
    text: str
    start: float
    end: float
    text_start: int
    text_end: int


Timed = TypeVar("Timed", SpokenSegment, SpokenWord, Fault)


def _later(items: list[Timed], seconds: float) -> list[Timed]:
    return [replace(one, start=one.start + seconds, end=one.end + seconds) for one in items]


@dataclass(frozen=True, eq=False)
class Speech:
    """An utterance, or one chunk of a stream."""

    samples: NDArray[np.float32] = field(repr=False)  # mono, within ±1
    sample_rate: int
    tokens: list[int] = field(repr=False)  # the speech tokens that were turned into sound
    # "length" if the model ran into its limit in any segment. None in every chunk of a stream but the last.
    finish_reason: FinishReason | None = None
    segments: list[SpokenSegment] = field(default_factory=list, repr=False)  # those that end in it
    seed: int | None = None  # with the same text and options, it gives this speech again; None if nothing was sampled
    skipped: list[str] = field(default_factory=list)  # parts of the text that the model can't speak
    # These three are filled only with `timestamps`.
    words: list[SpokenWord] = field(default_factory=list, repr=False)
    marks: list[SpokenMark] = field(default_factory=list, repr=False)
    faults: list[Fault] = field(default_factory=list, repr=False)
    offset: int = field(default=0, repr=False)  # a chunk's: the samples of its stream that came before it

    def __setstate__(self, state: dict[str, object]) -> None:
        """A pickle of an earlier release lacks the later lists."""
        vars(self).update({"skipped": [], "words": [], "marks": [], "faults": []} | state)

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.samples) / self.sample_rate

    def __add__(self, other: "Speech") -> "Speech":
        """One after the other, with nothing between them."""
        if not isinstance(other, Speech):
            return NotImplemented
        if other.sample_rate != self.sample_rate:
            rates = f"{self.sample_rate:,} Hz and {other.sample_rate:,} Hz"
            raise InvalidRequestError(f"Speeches at {rates} can't be joined. Ask for one sample_rate.", "sample_rate")
        seconds = (self.offset + len(self.samples) - other.offset) / self.sample_rate
        if not seconds and self.finish_reason is None and self.seed == other.seed:  # the stream's next chunk
            return join([self, other])
        later = replace(
            other,
            finish_reason="length" if self.finish_reason == "length" else other.finish_reason,
            seed=None,
            segments=_later(other.segments, seconds),
            words=_later(other.words, seconds),
            marks=[replace(mark, time=mark.time + seconds) for mark in other.marks],
            faults=_later(other.faults, seconds),
        )
        return join([self, later])

    def __radd__(self, other: int) -> "Speech":
        """For `sum`, which begins with 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the suffix names. If that fails, a file already there stays as it was."""
        name = Path(path).suffix.lower().removeprefix(".")
        if name not in ENCODERS:
            raise InvalidRequestError(f"{path} must end in one of {', '.join(f'.{n}' for n in ENCODERS)}.", "path")
        try:
            with replacing(expanded(path)) as file:
                file.write(self._encode(name))
        except OSError as error:  # name the caller's file, not the draft
            raise OSError(error.errno, error.strerror, str(expanded(path))) from error

    def plot(self) -> "Figure":
        """The waveform above the spectrogram, with the words if it has them. Needs matplotlib."""
        own = _later(self.words, -self.offset / self.sample_rate)
        words = [(word.text, max(0, word.start), max(0, word.end)) for word in own]
        return plot_samples(self.samples, self.sample_rate, words)

    def _repr_html_(self) -> str:
        """Jupyter shows this player."""
        name = "wav" if self.duration <= LOSSLESS_PLAYER_SECONDS else "mp3"
        source = f"data:{ENCODERS[name].media_type};base64,{base64.b64encode(self._encode(name)).decode()}"
        return f'<audio controls aria-label="{self.duration:.1f} seconds of speech" src="{source}"></audio>'

    def _encode(self, name: str) -> bytes:
        return encode_whole(name, self.samples, self.sample_rate)


def join(chunks: Sequence[Speech]) -> Speech:
    samples, last = np.concatenate([chunk.samples for chunk in chunks]), chunks[-1]
    names = "tokens", "segments", "skipped", "words", "marks", "faults"
    lists = {name: [item for chunk in chunks for item in getattr(chunk, name)] for name in names}
    rate, offset = chunks[0].sample_rate, chunks[0].offset
    return Speech(samples, rate, finish_reason=last.finish_reason, seed=last.seed, offset=offset, **lists)
