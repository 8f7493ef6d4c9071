"""Streamed text, word by word, into the streamed layout: where one segment ends and the next begins."""

import re
from collections.abc import Callable, Iterable, Iterator

from cosyserve.frontend.layout import PAUSES, Interleaver, Layout
from cosyserve.frontend.request import Segment
from cosyserve.text.boundaries import SENTENCE_END
from cosyserve.text.characters import CLOSERS, COMMAS, HAN, STOPS

# Before a space, and between Chinese clauses. The model's BPE merges across neither.
_WORD_START = re.compile(rf"(?= )|(?<=[{STOPS}{COMMAS}])(?=[{HAN}])")
_ENDS_IN_COMMA = re.compile(rf"\w[{COMMAS}]$")


class TokenMode:
    def __init__(self, layout: Layout, encode: Callable[[str], list[int]], cap: Callable[[], int]) -> None:
        self._layout, self._encode, self._current_cap = layout, encode, cap
        self._cap, self._closing = cap(), len(encode("。"))
        self._segment: Interleaver | None = None
        self._text = ""  # that the segment was given
        self._comma = ""  # held back: if the segment ends here, a full stop takes its place
        self._pause = 0

    @property
    def _room(self) -> int:
        """So that closing a segment never takes it over the cap."""
        return self._cap - self._closing

    def segments(self, pieces: Iterable[str]) -> Iterator[Segment]:
        """`pieces` are normalised, on one line, and cut where BPE can't merge across."""
        for piece in pieces:
            for word in filter(None, _WORD_START.split(piece)):
                self._cap = self._current_cap()
                for unit in [word] if len(self._encode(word)) <= self._room else word:
                    yield from self._write(unit)
        yield from self._close("none")

    def _write(self, word: str) -> Iterator[Segment]:
        if self._segment and self._segment.ids + len(self._encode(self._comma + word)) > self._room:
            ended = SENTENCE_END.search(self._text)
            yield from self._close("sentence" if ended else "clause" if self._comma else "none")
        if self._segment is None:
            if not any(character.isalnum() for character in word):
                return
            reserve = Segment((), *self._layout.config.rules.length_bounds(self._cap // 2)).expected_tokens
            self._segment, word = Interleaver(self._layout, self._pause, reserve), word.lstrip()
        word = self._comma + word
        self._comma = word[-1] if _ENDS_IN_COMMA.search(self._text[-1:] + word) else ""
        yield from self._give(self._segment, word.removesuffix(self._comma))
        # The next words aren't known, so a natural place is taken well before the cap.
        if self._segment.ids >= self._cap / 2 and SENTENCE_END.search(self._text):
            yield from self._close("sentence")
        elif self._segment.ids >= self._cap * 3 / 4 and self._comma:
            yield from self._close("clause")

    def _give(self, segment: Interleaver, text: str) -> Iterator[Segment]:
        self._text += text
        return segment.write(self._encode(text))

    def _close(self, pause: str) -> Iterator[Segment]:
        if self._segment:
            if not re.search(rf"[{STOPS}][{CLOSERS}]*$", self._text):
                yield from self._give(self._segment, "。" if re.search(rf"[{HAN}]\W*$", self._text) else ".")
            yield self._segment.close(self._text)
            self._segment, self._text, self._comma, self._pause = None, "", "", PAUSES[pause]
