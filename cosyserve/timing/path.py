"""The likeliest way through a text's words, given how much attention each token paid to each (Viterbi's algorithm)."""

import numpy as np
from numpy.typing import NDArray

from cosyserve.timing.words import Weights

Path = NDArray[np.intp]  # for each token, its word

FLOOR = 0.02  # added to every weight, so that no single token can rule a word out
JUMP = 10.0  # the cost of going on with any word but the next: that of about three tokens in a wrong word


def best_path(weights: Weights, whole: bool, backwards: bool = False) -> Path:
    """`weights` is [tokens, words]. A `whole` reading should end in the last word. Only `backwards` may it go back."""
    gains = np.log(weights + FLOOR)
    scores = np.full((len(gains) + 1, gains.shape[1] + 1), -np.inf)  # column 0 stands before the first word
    scores[0, 0] = 0
    for before, now, gain in zip(scores, scores[1:], gains, strict=False):
        far = before.max() if backwards else np.maximum.accumulate(before)[:-1]
        now[1:] = np.maximum(np.maximum(before[1:], before[:-1]), far - JUMP) + gain
    scores[-1, :-1] -= JUMP * whole
    path, at = np.zeros(len(gains), np.intp), int(scores[-1].argmax())
    for token in reversed(range(len(gains))):
        path[token], before = at - 1, scores[token]
        near, far = at - int(before[at - 1] > before[at]), int(before[: None if backwards else at].argmax())
        at = near if before[near] >= before[far] - JUMP else far
    return path
