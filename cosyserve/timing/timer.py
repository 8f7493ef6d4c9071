"""Times one segment's words a chunk at a time. A word is given for good once the audio has passed its end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosyserve.timing.path import Path, best_path
from cosyserve.timing.words import Weights, Word, by_word

LAST_SHARE = 1 / 3  # of a word's ids; silence after attention to those ends the word, and any other is inside it


class Timed(NamedTuple):
    """In tokens from the segment's start."""

    word: Word
    start: int
    end: int


class WordTimer:
    """It looks only at the tokens that aren't silent, so a pause belongs to no word."""

    def __init__(self) -> None:
        self._words = self._tokens = 0  # those that are given, and the sounding tokens that they took
        self._end = 0  # of the last word
        self._heard = 0  # tokens of audio that have left

    def follow(
        self, words: Sequence[Word], sounding: NDArray[np.intp], attention: Weights, heard: int, last: bool
    ) -> list[Timed]:
        """The words that end within `heard` tokens. `attention` is [tokens, ids], and may go a little further."""
        words, sounding = words[self._words :], sounding[self._tokens :]
        if not words:
            return []
        path = best_path(by_word(attention[sounding], words), whole=last)
        ended = False
        if attention.size and len(path) and sounding[-1] < heard:
            first, end = words[path[-1]].ids
            ended = attention[sounding[-1]].argmax() >= end - max(2, LAST_SHARE * (end - first))
        return self._give(words, sounding, path, heard, last, ended)

    def estimate(
        self, words: Sequence[Word], sounding: NDArray[np.intp], pace: float, heard: int, last: bool
    ) -> list[Timed]:
        """Likewise, from the words' lengths. At the `last`, those that are left share the tokens that are left."""
        words, sounding = words[self._words :], sounding[self._tokens :]
        if not words:
            return []
        ends = np.cumsum([word.length for word in words])
        ends = ends * (len(sounding) / ends[-1] if last else pace)
        path = np.searchsorted(ends[:-1], np.arange(len(sounding)) + 0.5)
        ended = bool(len(path)) and len(path) + 0.5 > ends[path[-1]]
        return self._give(words, sounding, path, heard, last, ended and path[-1] < len(words) - 1)

    def _give(
        self, words: Sequence[Word], sounding: NDArray[np.intp], path: Path, heard: int, last: bool, ended: bool
    ) -> list[Timed]:
        """`ended` says that the path's last word is over, if only silence follows it."""
        if last:
            count = len(words)
        elif (inside := np.searchsorted(sounding, heard)) < len(path):
            count = path[inside]
        else:
            count = path[-1] + (ended and not words[path[-1]].goes_on) if len(path) else 0
        edges, given = np.searchsorted(path, np.arange(count + 1)), []
        for word, first, stop in zip(words, edges, edges[1:], strict=False):
            start, end = (sounding[first], sounding[stop - 1] + 1) if first < stop else (0, 0)
            # What is known only now can't have ended in a chunk that has left.
            start, end = max(start, self._end), max(end, self._end, min(self._heard + 1, heard))
            given.append(Timed(word, int(start if first < stop else end), int(end)))
            self._end = end
        self._words, self._tokens, self._heard = self._words + count, self._tokens + edges[-1], heard
        return given
