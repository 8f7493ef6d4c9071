"""Subtitles in SubRip's format or in WebVTT."""

import bisect
import html
import itertools
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from cosyserve.speech import SpokenSegment, SpokenWord
from cosyserve.text.boundaries import pack

FORMATS = ("srt", "vtt")
_COLUMNS = 42
_ROUNDING = 0.001  # seconds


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

    def add(self, segment: SpokenSegment, words: Sequence[SpokenWord]) -> str:
        """Of `words`, it uses those that begin in the segment."""
        blocks = []
        for cue, first, last in _cues(segment, [word for word in words if word.start >= segment.start - _ROUNDING]):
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
