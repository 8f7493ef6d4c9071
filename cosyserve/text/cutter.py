"""Cuts spoken text into the segments that the model says one at a time."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from cosyserve.text import tags
from cosyserve.text.boundaries import CLAUSE_END, SENTENCE_END, clause_ends, close, fits, pack
from cosyserve.text.characters import COMMAS, LINE, PARAGRAPH, STOPS
from cosyserve.text.normalize import Normalizer
from cosyserve.text.rules import Piece

Pause = Literal["none", "clause", "sentence", "paragraph"]
Cap = int | Callable[[], int]  # a function is asked again as the text is cut

_STRIDE = 64  # characters between two looks at whether an unfinished sentence is over the cap
_MIN_CLAUSE = 24  # bytes: about four English words or eight Chinese characters


@dataclass(frozen=True)
class SegmentText:
    spoken: str
    source: str  # as it was written, but for its markup
    pause_after: Pause


class Cutter:
    """Pieces to segments of at most `cap` ids. Punctuation and symbols alone make no segment.

    Whole sentences are joined only up to half the cap, since the flow's memory grows with a segment's length, and in
    the first segment up to a quarter. An `eager` cutter joins none, and doesn't wait for the end of a long sentence.
    """

    def __init__(self, count_ids: Callable[[str], int], cap: Cap, eager: bool) -> None:
        self._count_ids, self._eager = count_ids, eager
        self._current_cap = cap if callable(cap) else lambda: cap
        self._cap = self._current_cap()
        self._text = ""  # not yet in a segment
        self._held = 0  # how much of it is whole sentences
        self._checked = 0  # its length when it was last seen to fit
        self._taken = 0  # characters before it
        self._sources: deque[tuple[int, str]] = deque()  # each with where its spoken form starts
        self._first = True

    def cut(self, pieces: Iterable[Piece]) -> Iterator[SegmentText]:
        for source, spoken in pieces:
            if source:
                self._sources.append((self._taken + len(self._text) + spoken.startswith(" "), source))
            if spoken in (LINE, PARAGRAPH):
                yield from self._end_sentence()
                self._text += " " * bool(self._text)
                self._held = len(self._text)
                if spoken == PARAGRAPH:
                    yield from self._take(self._held, "paragraph")
            elif spoken:
                self._text += spoken
                if SENTENCE_END.search(self._text[-16:]):
                    yield from self._end_sentence()
                elif self._eager and CLAUSE_END.search(spoken[-8:]) and self._is_enough():
                    yield from self._shorten()
                    yield from self._take(len(self._text), "clause")
                elif len(self._text) > self._checked + _STRIDE:
                    yield from self._shorten()

    def finish(self) -> Iterator[SegmentText]:
        yield from self._end_sentence()
        yield from self._take(self._held, "sentence")

    def _fits(self, length: int, cap: int) -> bool:
        return fits(self._text[:length], self._count_ids, cap)

    def _is_enough(self) -> bool:
        if self._first:
            return len(self._text.encode()) >= _MIN_CLAUSE
        return not self._fits(len(self._text), self._cap // 2)

    def _end_sentence(self) -> Iterator[SegmentText]:
        if len(self._text) > self._held:
            yield from self._shorten()
            self._held = len(self._text)
        if self._eager:
            yield from self._take(self._held, "sentence")

    def _shorten(self) -> Iterator[SegmentText]:
        """Makes segments of what can't share one with the text's end."""
        self._cap = self._current_cap()
        if not self._fits(len(self._text), self._cap // (4 if self._first and self._held else 2)):
            yield from self._take(self._held, "sentence")
            if self._first and not self._fits(len(self._text), self._cap // 2):
                ends = (end for end in clause_ends(self._text) if len(self._text[:end].encode()) >= _MIN_CLAUSE)
                end = next(ends, len(self._text))
                if len(self._text[end:].encode()) >= _MIN_CLAUSE and self._fits(end, self._cap):
                    yield from self._take(end, "clause")
            if not self._fits(len(self._text), self._cap):
                *full, _ = pack(self._text, self._count_ids, self._cap)
                for stretch in full:
                    yield from self._take(len(stretch), "clause" if CLAUSE_END.search(stretch[-8:]) else "none")
        self._checked = len(self._text)

    def _take(self, length: int, pause: Pause) -> Iterator[SegmentText]:
        text, self._text = self._text[:length], self._text[length:]
        self._taken, self._held, self._checked = self._taken + length, 0, 0
        sources = []
        while self._sources and self._sources[0][0] < self._taken:
            sources.append(self._sources.popleft()[1])
        if any(character.isalnum() for character in text):
            self._first = False
            spoken = close(re.sub(rf"^[{STOPS}{COMMAS} ]+(?!\w)", "", text))
            yield SegmentText(spoken, " ".join(re.sub(tags.SOUNDS, "", "".join(sources)).split()), pause)


def cut_text(
    text: str, count_ids: Callable[[str], int], cap: Cap, *, language: str | None = None, normalize: bool = True
) -> Iterator[SegmentText]:
    """The segments of a whole text, made as they are asked for. The last has no pause."""
    return _texts(Normalizer(language, normalize).read(text), Cutter(count_ids, cap, eager=False))


def _texts(pieces: Iterator[Piece], cutter: Cutter) -> Iterator[SegmentText]:
    previous = None
    for segments in (cutter.cut(pieces), cutter.finish()):
        for segment in segments:
            if previous:
                yield previous
            previous = segment
    if previous:
        yield replace(previous, pause_after="none")
