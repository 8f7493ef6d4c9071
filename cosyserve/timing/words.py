"""A segment's words and marks, before their times are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

USUAL_PACE = 1.3  # sounding tokens for each unit of a word's length
BEFORE_PUNCTUATION = 4  # such units, by which a word is drawn out there


@dataclass(frozen=True)
class Mark:
    name: str
    pause_after: float = 0.0  # seconds of pauses between it and the next word, or the text's end


@dataclass(frozen=True)
class Word:
    text: str  # as it was written; empty for a sound's tag, which takes time but is not reported
    span: tuple[int, int]  # in the caller's text
    ids: tuple[int, int]  # from and to, among the segment's text ids
    size: int  # the letters in which this segment speaks it; a Chinese character counts as three
    goes_on: bool = False  # its last letters are in a later instalment or segment
    marks: tuple[Mark, ...] = ()  # those just before it

    @property
    def length(self) -> int:
        """How long it is likely to take, against other words."""
        return 1 + self.size + BEFORE_PUNCTUATION * bool(self.text and not self.text[-1].isalnum())


def by_word(weights: Weights, words: Sequence[Word]) -> Weights:
    """Attention [..., ids] as [..., words]. Ids that it doesn't have yet get none."""
    sums = np.concatenate([np.zeros((*weights.shape[:-1], 1), np.float32), weights.cumsum(-1)], -1)
    firsts, ends = np.array([word.ids for word in words]).clip(max=weights.shape[-1]).T
    return sums[..., ends] - sums[..., firsts]
