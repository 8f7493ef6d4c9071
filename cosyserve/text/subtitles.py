"""Subtitles in SubRip's format or in WebVTT."""

import html
import textwrap
import unicodedata
from collections.abc import Iterator

from cosyserve.text.boundaries import pack

FORMATS = ("srt", "vtt")
_COLUMNS = 42


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _cues(text: str, start: float, end: float) -> Iterator[tuple[str, float, float]]:
    """About two lines each. Only a segment's ends are known, so its time is shared out by length."""
    done = 0
    for stretch in pack(text, _width, 2 * _COLUMNS) if text else ():
        first, done = done, done + len(stretch)
        yield stretch.strip(), start + (end - start) * first / len(text), start + (end - start) * done / len(text)


class Subtitles:
    """A file's text, a segment at a time."""

    def __init__(self, kind: str) -> None:
        self._vtt = kind == "vtt"
        self._count = 0
        self.header = "WEBVTT\n\n" if self._vtt else ""

    def add(self, text: str, start: float, end: float) -> str:
        blocks = []
        for cue, first, last in _cues(text, start, end):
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
