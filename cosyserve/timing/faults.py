"""Where the LM skipped text, said it again, or went on past its end."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosyserve.speech import FaultKind
from cosyserve.timing.path import Path, best_path
from cosyserve.timing.words import USUAL_PACE, Weights, Word, by_word

NOTICED = 0.3  # of a token's attention; a word that never gets as much wasn't spoken
FEWEST_SKIPPED = 4  # in size; attention may pass over a word as short as "the" that is spoken
FEWEST_REPEATED = 6  # tokens
STRETCH, SLACK = 2.0, 12  # a word may take so many times its expected tokens, and so many more


class Found(NamedTuple):
    """In tokens from the segment's start."""

    kind: FaultKind
    words: Sequence[Word]
    start: int
    end: int


def _runs(flags: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


def _skips(words: Sequence[Word], sounding: NDArray[np.intp], weights: Weights, path: Path) -> Iterator[Found]:
    noticed = np.zeros(len(words), bool)
    noticed[path[weights[np.arange(len(path)), path] >= NOTICED]] = True
    for first, end in _runs(~noticed):
        if sum(word.size for word in words[first:end] if word.text) >= FEWEST_SKIPPED:
            before = sounding[np.maximum.accumulate(path) < first]
            at = int(before[-1]) + 1 if len(before) else 0
            yield Found("skipped", words[first:end], at, at)


def _returns(words: Sequence[Word], sounding: NDArray[np.intp], path: Path) -> Iterator[Found]:
    for first, end in _runs(path < np.maximum.accumulate(path)):
        if end - first >= FEWEST_REPEATED:
            furthest = path == path[first - 1]  # the word that it went back from, which it may only have begun
            anew = next((count for count, stays in enumerate(furthest[end:]) if not stays), len(path) - end)
            end += anew * (2 * int(furthest[:first].sum()) >= anew)  # noqa: PLW2901
            again = words[path[first:end].min() : path[first:end].max() + 1]
            yield Found("repeated", again, int(sounding[first]), int(sounding[end - 1]) + 1)


def _stalls(words: Sequence[Word], sounding: NDArray[np.intp], path: Path) -> Iterator[Found]:
    """A word that takes far too long is said more than once or, if it is the last, is followed by something else."""
    lengths = np.array([word.length for word in words])
    pace = np.clip(np.median(np.bincount(path, minlength=len(words)) / lengths), USUAL_PACE, 2 * USUAL_PACE)
    first = 0
    for index, run in itertools.groupby(path.tolist()):
        end, expected = first + len(list(run)), round(pace * lengths[index])
        if words[index].text and end - first > STRETCH * expected + SLACK:
            kind: FaultKind = "run_on" if index == len(words) - 1 else "repeated"
            yield Found(kind, [words[index]], int(sounding[first + expected]), int(sounding[end - 1]) + 1)
        first = end


def find_faults(words: Sequence[Word], sounding: NDArray[np.intp], attention: Weights, cut_off: bool) -> list[Found]:
    """Of a whole segment, in order. `cut_off` says that the LM was still speaking at its limit."""
    weights = by_word(attention[sounding], words)
    path = best_path(weights, whole=False, backwards=True)
    found = [*_skips(words, sounding, weights, path), *_returns(words, sounding, path), *_stalls(words, sounding, path)]
    if cut_off and not any(fault.kind == "run_on" for fault in found):
        found.append(Found("run_on", words[-1:], len(attention), len(attention)))
    return sorted(found, key=lambda fault: fault.start)
