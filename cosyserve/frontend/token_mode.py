"""Streamed text, word by word, into the streamed layout: where one segment ends and the next begins."""

import re
from collections.abc import Callable, Iterable, Iterator

from cosyserve.frontend.layout import PAUSES, Interleaver, Layout
from cosyserve.frontend.request import Segment
from cosyserve.text.boundaries import SENTENCE_END
from cosyserve.text.characters import CLOSERS, COMMAS, HAN, KANA, STOPS
from cosyserve.text.language import Language
from cosyserve.text.tags import Spans, has_words

# Before a space, and between Chinese clauses. The model's BPE merges across neither.
_WORD_START = re.compile(rf"(?= )|(?<=[{STOPS}{COMMAS}])(?=[{HAN}])")
_ENDS_IN_COMMA = re.compile(rf"\w[{COMMAS}]$")
MOST_FIRST_WAIT = 2  # groups of text before a stream's first speech, beyond which its first segment has no transcript


class TokenMode:
    def __init__(
        self,
        layout: Layout,
        encode: Callable[[str], list[int]],
        cap: Callable[[], int],
        language: Language | None,
        spans: Spans,
    ) -> None:
        self._layout, self._encode, self._current_cap, self._language = layout, encode, cap, language
        self._cap, self._closing = cap(), len(encode("。"))
        self._group = layout.config.lm.group_ids
        is_slow = layout.tongue and layout.ids_before_speech > MOST_FIRST_WAIT * self._group
        self._next = layout.bare if is_slow else layout
        self._segment: Interleaver | None = None  # none until its speech can begin, which is when its layout is chosen
        self._text, self._before = "", ""  # that the segment was given, and the one before it
        self._ids: list[int] = []
        self._spans = spans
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
        if self._text and len(self._ids) + len(self._encode(self._comma + word)) > self._room:
            ended = SENTENCE_END.search(self._text)
            yield from self._close("sentence" if ended else "clause" if self._comma else "none")
        if not self._text:
            if not has_words(word):
                self._spans.read(word)
                return
            word = self._spans.opening + word.lstrip()
        word = self._comma + word
        self._comma = word[-1] if _ENDS_IN_COMMA.search(self._text[-1:] + word) else ""
        self._add(word.removesuffix(self._comma))
        if len(self._ids) >= max(self._group, self._next.ids_before_speech):
            yield from self._give()
        # The next words aren't known, so a natural place is taken well before the cap.
        if len(self._ids) >= self._cap / 2 and SENTENCE_END.search(self._text):
            yield from self._close("sentence")
        elif len(self._ids) >= self._cap * 3 / 4 and self._comma:
            yield from self._close("clause")

    def _add(self, text: str) -> None:
        self._text += text
        self._ids += self._encode(text)
        self._spans.read(text)

    def _give(self) -> Iterator[Segment]:
        if self._segment is None:
            reserve = Segment((), *self._layout.config.rules.length_bounds(self._cap // 2)).expected_tokens
            layout = self._next.in_language_of(self._text, self._language, self._before)
            self._segment = Interleaver(layout, self._pause, reserve)
        return self._segment.write(self._ids[self._segment.ids :])

    def _close(self, pause: str) -> Iterator[Segment]:
        if not self._text:
            return
        stop = "。" if re.search(rf"[{HAN}{KANA}](?:</\w+>|\W)*$", self._text) else "."
        self._ids += self._encode(self._spans.closing)
        self._add("" if re.search(rf"[{STOPS}][{CLOSERS}]*$", self._text) else stop)
        if len(self._ids) < self._next.fewest_ids:
            self._next = self._next.bare
        yield from self._give()
        assert self._segment
        yield self._segment.close(self._text)
        self._segment, self._next, self._pause = None, self._layout, PAUSES[pause]
        self._before, self._text, self._ids, self._comma = self._text, "", [], ""
