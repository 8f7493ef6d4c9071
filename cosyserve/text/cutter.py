"""Cuts spoken text into the segments that the model says one at a time."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from cosyserve.text import tags
from cosyserve.text.boundaries import CLAUSE_END, SENTENCE_END, clause_ends, close, fits, pack, word_ends
from cosyserve.text.characters import COMMAS, LINE, PARAGRAPH, STOPS
from cosyserve.text.cues import Gap, Reading
from cosyserve.text.normalize import Normalizer
from cosyserve.text.rules import Piece

Cap = int | Callable[[], int]  # a function is asked again as the text is cut

_STRIDE = 64  # characters between two looks at whether an unfinished sentence is over the cap
_MIN_CLAUSE = 24  # bytes: about four English words or eight Chinese characters


@dataclass(frozen=True)
class SegmentText:
    spoken: str
    source: str  # as it was written, but for its markup
    pause_after: Gap


@dataclass(frozen=True)
class _Stretch:
    text: str
    end: int  # in all the spoken text
    pause_after: Gap


class Cutter:
    """Pieces to segments of at most `cap` ids. Punctuation and symbols alone make no segment.

    Whole sentences are joined only up to half the cap, since the flow's memory grows with a segment's length, and in
    the first segment up to a quarter. But one of a few words, or of under `fewest` ids, is joined to its neighbour.
    An `eager` cutter joins nothing, and doesn't wait for the end of a long sentence.
    """

    def __init__(self, count_ids: Callable[[str], int], cap: Cap, eager: bool, fewest: int = 0) -> None:
        self._count_ids, self._eager, self._fewest = count_ids, eager, fewest
        self._current_cap = cap if callable(cap) else lambda: cap
        self._cap = self._current_cap()
        self._text = ""  # not yet in a segment
        self._held = 0  # how much of it is whole sentences
        self._checked = 0  # its length when it was last seen to fit
        self._taken = 0  # characters before it
        self._sources: list[tuple[int, str]] = []  # each with where its spoken form starts
        self._first = True
        self._last: _Stretch | None = None  # cut, and held until it is known what follows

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
        if self._last:
            yield self._segment(replace(self._last, pause_after="none"))
        self._last = None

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

    def _take(self, length: int, pause: Gap) -> Iterator[SegmentText]:
        text, self._text = self._text[:length], self._text[length:]
        self._taken, self._held, self._checked = self._taken + length, 0, 0
        stretch, last = _Stretch(text, self._taken, pause), self._last
        if not any(character.isalnum() for character in text):
            self._source(self._taken - length, self._taken)
        elif self._eager:
            self._first = False
            yield self._segment(stretch)
        else:
            *done, self._last = self._joined(last, stretch) if last else [stretch]
            self._first = self._first and not done and pause != "paragraph" and self._is_short(self._last.text)
            yield from map(self._segment, done)

    def _is_short(self, text: str) -> bool:
        few = min(self._fewest, self._cap // 2)
        return len(text.strip().encode()) < _MIN_CLAUSE or bool(few and fits(text, self._count_ids, few - 1))

    def _joined(self, first: _Stretch, second: _Stretch) -> list[_Stretch]:
        """If one is short: both in one, or else cut again at as good a place, where neither is."""
        apart = first.pause_after == "paragraph" or first.end + len(second.text) != second.end
        if apart or not (self._is_short(first.text) or self._is_short(second.text)):
            return [first, second]
        both = first.text + second.text
        if fits(both, self._count_ids, self._cap):
            return [replace(second, text=both)]
        clauses = clause_ends(both)
        places = clauses + word_ends(both) if first.pause_after == "none" else clauses
        for at in sorted(places, key=lambda at: (at not in clauses, abs(at - len(first.text)))):
            if all(fits(t, self._count_ids, self._cap) and not self._is_short(t) for t in (both[:at], both[at:])):
                head = _Stretch(both[:at], second.end - len(both) + at, "clause" if at in clauses else "none")
                return [head, replace(second, text=both[at:])]
        return [first, second]

    def _source(self, start: int, end: int) -> str:
        """Takes out what was written for that part of the spoken text."""
        taken = "".join(source for at, source in self._sources if start <= at < end)
        self._sources = [(at, source) for at, source in self._sources if not start <= at < end]
        return " ".join(re.sub(tags.SOUNDS, "", taken).split())

    def _segment(self, stretch: _Stretch) -> SegmentText:
        spoken = close(re.sub(rf"^[{STOPS}{COMMAS} ]+(?!\w)", "", stretch.text))
        return SegmentText(spoken, self._source(0, stretch.end), stretch.pause_after)


class TextCutter:
    """A text's segments, made as they are asked for. The other arguments are a Cutter's."""

    def __init__(
        self, normalizer: Normalizer, count_ids: Callable[[str], int], cap: Cap, *, eager: bool = False, fewest: int = 0
    ) -> None:
        self.normalizer, self._cutter = normalizer, Cutter(count_ids, cap, eager=eager, fewest=fewest)

    def write(self, fragment: str | Reading) -> Iterable[SegmentText]:
        return self._cutter.cut(self.normalizer.write(fragment))

    def close(self, last: bool = True) -> Iterable[SegmentText]:
        return itertools.chain(self._cutter.cut(self.normalizer.close(last)), self._cutter.finish())


def cut_text(
    text: str,
    count_ids: Callable[[str], int],
    cap: Cap,
    *,
    fewest: int = 0,
    language: str | None = None,
    normalize: bool = True,
) -> Iterator[SegmentText]:
    """The segments of a whole text with no direction, made as they are asked for. The last has no pause."""
    cutter = Cutter(count_ids, cap, eager=False, fewest=fewest)
    return itertools.chain(cutter.cut(Normalizer(language, normalize).read(text)), cutter.finish())
