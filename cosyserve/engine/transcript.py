"""Puts a request's words, marks and faults on its chunks, in seconds from the utterance's start."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cosyserve.engine.segment import ActiveSegment
from cosyserve.models.config import LOOKAHEAD_TOKENS, SAMPLES_PER_TOKEN
from cosyserve.speech import Fault, Speech, SpokenMark, SpokenWord
from cosyserve.timing.timer import Timed, WordTimer
from cosyserve.timing.words import USUAL_PACE, Mark, Word


def _rounded(seconds: float) -> float:
    return max(0.0, round(seconds, 6))


def _as_written(words: Sequence[Word]) -> str:
    """With no space where there was none, as in Chinese."""
    spaced = (" " * (before.span[1] < word.span[0]) + word.text for before, word in itertools.pairwise(words))
    return " ".join("".join([words[0].text, *spaced]).split())


class Transcript:
    """It is told of the chunks in the order in which they are heard."""

    def __init__(self) -> None:
        self._timer, self._tokens, self._samples = WordTimer(), 0, 0  # of the segment so far
        self._pace = USUAL_PACE  # of the last segment
        self._begun: float | None = None  # the start of a word that an earlier segment left unfinished
        self._words: list[SpokenWord] = []  # these three wait for the next chunk
        self._marks: list[SpokenMark] = []
        self._faults: list[Fault] = []

    def add_pause(self, marks: Iterable[Mark], start: float, seconds: float) -> None:
        self._marks += [SpokenMark(mark.name, _rounded(start + seconds - mark.pause_after)) for mark in marks]

    def add_chunk(self, active: ActiveSegment, chunk: Speech, start: float, token_seconds: float) -> None:
        """`start` is when its segment begins."""
        for word, first, end in self._timed(active, chunk):
            begins = _rounded(start + first * token_seconds) if self._begun is None else self._begun
            self._marks += [SpokenMark(mark.name, begins) for mark in word.marks if not mark.pause_after]
            self._begun = begins if word.goes_on else None
            if word.text and not word.goes_on:
                ends, estimated = _rounded(start + end * token_seconds), active.attention is None
                self._words.append(SpokenWord(word.text, begins, ends, *word.span, estimated))
        if chunk.finish_reason:
            for kind, words, first, end in active.faults:
                times = _rounded(start + first * token_seconds), _rounded(start + end * token_seconds)
                self._faults.append(Fault(kind, _as_written(words), *times, words[0].span[0], words[-1].span[1]))
            self._timer, self._tokens, self._samples = WordTimer(), 0, 0

    def onto(self, chunk: Speech) -> Speech:
        chunk = replace(chunk, words=self._words, marks=self._marks, faults=self._faults)
        self._words, self._marks, self._faults = [], [], []
        return chunk

    def _timed(self, active: ActiveSegment, chunk: Speech) -> list[Timed]:
        """It looks only as far ahead as the LM must have come, so that no time depends on the load."""
        self._tokens, self._samples = self._tokens + len(chunk.tokens), self._samples + len(chunk.samples)
        words, last, heard = active.segment.words, bool(chunk.finish_reason), self._samples // SAMPLES_PER_TOKEN
        sounding = active.sounding()
        if (last or active.state.whole) and len(sounding) and words:
            self._pace = len(sounding) / sum(word.length for word in words)
        sounding = sounding[sounding < self._tokens + LOOKAHEAD_TOKENS]
        if active.attention is None:
            return self._timer.estimate(words, sounding, self._pace, heard, last)
        return self._timer.follow(words, sounding, active.attention.weights().mean(0), heard, last)
