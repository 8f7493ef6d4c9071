"""Which of the LM's attention heads follow the text as it is spoken."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cosyserve.models.config import Heads
from cosyserve.timing.path import best_path
from cosyserve.timing.words import Weights, Word, by_word

LEAST_SCORE = 0.5
NEAR_THE_BEST = 0.95  # a head that scores less tends to run ahead, and blurs the best one
MOST_HEADS = 4


def _score(weights: Weights) -> float:
    path, words = best_path(weights, whole=True), weights.shape[1]
    sums = np.bincount(path, weights[np.arange(len(path)), path], words)
    return float(np.mean(sums / np.bincount(path, minlength=words).clip(1)))


def scores(attention: Weights, words: Sequence[Word]) -> NDArray[np.float64]:
    """From [heads, sounding tokens, ids]: the share of each head's attention that a word gets while it is spoken.

    Every word counts alike, so a head that stays on one of them scores as low as one that looks at them all.
    """
    return np.array([_score(weights) for weights in by_word(attention, words)])


def best_heads(heads: Heads, scored: NDArray[np.float64]) -> Heads:
    """None, if none is good enough."""
    least = max(LEAST_SCORE, NEAR_THE_BEST * scored.max())
    return tuple(heads[index] for index in np.argsort(-scored, kind="stable")[:MOST_HEADS] if scored[index] >= least)
