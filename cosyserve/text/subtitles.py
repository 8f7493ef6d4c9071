"""Subtitles in SubRip's format or in WebVTT."""

import bisect
import html
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cosyserve.speech import Speech, SpokenSegment, SpokenWord
from cosyserve.text.boundaries import pack
from cosyserve.text.characters import CLOSERS, HAN, KANA, STOPS

FORMATS = ("srt", "vtt")
_COLUMNS = 42
_ROUNDING = 0.001  # seconds
_ENDED = re.compile(f"[{STOPS}][{CLOSERS}]*$")
_UNSPACED = re.compile(f"[{HAN}{KANA}，、；：]")


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _cues(segment: SpokenSegment, words: Sequence[SpokenWord]) -> Iterator[tuple[str, float, float]]:
    """About two lines each. One ends with its last word and the next begins with its first, inside the segment."""
    ends = list(itertools.accumulate(_letters(word.text) for word in words))
    done, start = 0, segment.start
    stretches = list(pack(segment.text, _width, 2 * _COLUMNS)) if segment.text else []
    for stretch in stretches[:-1]:
        done += _letters(stretch)
        last = bisect.bisect_left(ends, done)
        end = max(start, words[last].end) if last < len(words) else segment.end
        yield stretch.strip(), start, end
        start = words[last + 1].start if last + 1 < len(words) else end
    for stretch in stretches[-1:]:
        yield stretch.strip(), start, segment.end


class Subtitles:
    """A file's text, a segment at a time."""

    def __init__(self, kind: str) -> None:
        self._vtt = kind == "vtt"
        self._count = 0
        self.header = "WEBVTT\n\n" if self._vtt else ""
        self._held: SpokenSegment | None = None  # a short one, which the next may go on from
        self._words: list[SpokenWord] = []
        self._early: list[SpokenWord] = []  # those of a segment that hasn't ended

    def feed(self, chunk: Speech) -> str:
        """The part of the file that a stream's next chunk completes. The first part has the header."""
        self._early += chunk.words
        cues, self.header = self.header, ""
        for segment in chunk.segments:
            cues, self._early = cues + self.add(segment, self._early), []
        return cues + (self.close() if chunk.finish_reason else "")

    def add(self, segment: SpokenSegment, words: Sequence[SpokenWord]) -> str:
        """Of `words`, it uses those that begin in the segment. Parts of a sentence with no pause between are joined."""
        held = self._held
        if held and segment.start - held.end < _ROUNDING:
            space = " " * (not _UNSPACED.search(held.text[-1:] + segment.text[:1]))
            out, self._held = "", replace(held, text=(held.text + space + segment.text).strip(), end=segment.end)
        else:
            out, self._held = self.close(), segment
        self._words += (word for word in words if word.start >= segment.start - _ROUNDING)
        whole = _ENDED.search(self._held.text) or _width(self._held.text) > 2 * _COLUMNS
        return out + (self.close() if whole or not self._held.text else "")

    def close(self) -> str:
        """The cues that are held back."""
        segment, words, self._held, self._words = self._held, self._words, None, []
        blocks = []
        for cue, first, last in _cues(segment, words) if segment else ():
            self._count += 1
            columns = _COLUMNS * len(cue) // max(_width(cue), 1)
            lines = "\n".join(textwrap.wrap(cue, max(columns, 1), break_on_hyphens=False))
            lines = html.escape(lines, quote=False) if self._vtt else lines.replace("-->", "→")
            blocks.append(f"{self._count}\n{self._stamp(first)} --> {self._stamp(last)}\n{lines}\n\n")
        return "".join(blocks)

    def _stamp(self, seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        stamp = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        return stamp if self._vtt else stamp.replace(".", ",")
