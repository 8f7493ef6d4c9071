"""Gives each segment the written words that its text ids spell, and the marks among them."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from cosyserve.frontend.request import Segment
from cosyserve.models.config import ModelConfig
from cosyserve.text.skipped import is_foreign
from cosyserve.text.tags import count_letters, is_known
from cosyserve.text.written import WrittenWords
from cosyserve.timing.words import Mark, Word

WIDE_SIZE = 3  # a Chinese, Japanese or Korean character takes about as long as so many letters


class Wording:
    """For one reading of a text. It pairs ids with words by counting letters, which no cut adds or drops."""

    def __init__(self, written: WrittenWords, decode: Callable[[list[int]], str], config: ModelConfig) -> None:
        self._written, self._decode = written, decode
        self._first_text_row, self._alphabet = config.lm.logits, config.rules.alphabet
        self._marks: list[tuple[Mark, ...]] = []  # for each word of the segment so far

    def added_to(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        """In token mode, an instalment has all of its segment's words so far."""
        ids: list[int] = []
        end = None
        for segment in segments:
            if segment.is_only_a_pause:
                end = segment
                continue
            ids += [row - self._first_text_row for row in segment.lm_input if row >= self._first_text_row]
            letters = list(self._letters(ids[segment.lead_ids :]))
            words = tuple(self._words(letters, len(ids) - segment.lead_ids, segment.pause is not None))
            if not segment.awaits_text:
                self._written.drop(len(letters))
                ids, self._marks = [], []
            yield replace(segment, words=words)
        marks = tuple(self._marks_up_to(math.inf, True))
        if end or marks:
            yield replace(end or Segment(pause=0.0), last_marks=marks)

    def _letters(self, ids: list[int]) -> Iterator[tuple[int, int, int]]:
        """For each letter: its first id, or that of the space before it; the id after its last; and its size."""
        first, space = 0, None
        for end in range(1, len(ids) + 1):
            text = self._decode(ids[first:end])
            if not text.endswith("\ufffd"):  # as it does while a character lacks bytes
                space = first if space is None and text[:1].isspace() else space
                for letter in filter(str.isalnum, text) if count_letters(text) else ():
                    yield first if space is None else space, end, self._size(letter, text)
                    space = None
                first = end

    def _size(self, letter: str, token: str) -> int:
        """Nothing for what the model can't speak: to pass over that is no fault, and no remake would help."""
        if self._alphabet and (is_known(token) or is_foreign(letter, self._alphabet)):
            return 0
        return WIDE_SIZE if unicodedata.east_asian_width(letter) == "W" else 1

    def _words(self, letters: Sequence[tuple[int, int, int]], ids: int, after_pause: bool) -> Iterator[Word]:
        """Punctuation goes with the word before it."""
        for index, (word, start, end) in enumerate(self._written.ahead(len(letters))):
            own = letters[max(0, start) : end]
            if index == len(self._marks):
                self._marks.append(tuple(self._marks_up_to(word.span[0], after_pause and not index)))
            span = own[0][0] if index else 0, max(own[-1][1], letters[end][0]) if end < len(letters) else ids
            size = sum(size for _, _, size in own)
            yield Word(word.text, word.span, span, size, end > len(letters), self._marks[index])

    def _marks_up_to(self, place: float, after_pause: bool) -> Iterator[Mark]:
        waiting = self._written.marks
        while waiting and waiting[0].at <= place:
            mark = waiting.popleft()
            yield Mark(mark.name, mark.pause_after if after_pause else 0.0)
