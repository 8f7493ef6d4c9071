"""Paths, times, faults and heads, from made-up attention."""

import itertools

import numpy as np
import pytest

from cosyserve.timing.faults import find_faults
from cosyserve.timing.heads import best_heads, scores
from cosyserve.timing.path import FLOOR, JUMP, best_path
from cosyserve.timing.timer import WordTimer
from cosyserve.timing.words import Word

WORDS = [Word(text, (0, 0), (5 * at, 5 * at + 5), 5) for at, text in enumerate(["alpha", "bravo", "gamma", "delta"])]


def looking_at(ids):
    return (0.8 * np.eye(20)[list(ids)] + 0.01).astype(np.float32)


def reading(*words):
    """Two tokens for each id."""
    return looking_at(np.repeat([5 * word + offset for word in words for offset in range(5)], 2))


@pytest.mark.parametrize(("whole", "backwards"), [(False, False), (True, False), (False, True)])
def test_the_path_is_the_best_of_all(whole, backwards):
    def worth(path, weights):
        steps = np.diff([-1, *path])
        jumps = np.sum((steps < 0) | (steps > 1)) + (whole and path[-1] != 2)
        return np.log(weights[range(7), path] + FLOOR).sum() - JUMP * jumps

    paths = [path for path in itertools.product(range(3), repeat=7) if backwards or list(path) == sorted(path)]
    for seed in range(2):
        weights = np.random.RandomState(seed).rand(7, 3) ** 8 * 1e4  # so sharp that jumps pay
        found = tuple(best_path(weights, whole, backwards))
        assert found in paths
        assert worth(found, weights) == pytest.approx(max(worth(path, weights) for path in paths))


def test_a_glance_at_another_word_moves_no_time():
    attention = reading(0, 1, 2, 3)
    attention[[3, 4, 25]] = looking_at([17, 17, 0])
    timed = WordTimer().follow(WORDS, np.arange(40), attention, 40, last=True)
    assert [(one.start, one.end) for one in timed] == [(0, 10), (10, 20), (20, 30), (30, 40)]


@pytest.mark.parametrize(("sounded", "given"), [(10, ["alpha"]), (4, [])])
def test_silence_ends_a_word_only_after_its_last_letters(sounded, given):
    timed = WordTimer().follow(WORDS, np.arange(sounded), reading(0), 15, last=False)
    assert [one.word.text for one in timed] == given


def test_tokens_that_saw_none_of_the_text_still_give_every_word():
    """As in token mode, while the LM is reading a long transcript."""
    timer, blind = WordTimer(), np.zeros((10, 0), np.float32)
    assert timer.follow(WORDS, np.arange(10), blind, 15, last=False) == []
    assert [one.word for one in timer.follow(WORDS, np.arange(10), blind, 20, last=True)] == WORDS


def test_a_word_that_is_known_late_ends_in_the_chunk_that_brings_it():
    timer, attention = WordTimer(), reading(0, 1, 2, 3)
    assert timer.follow(WORDS, np.arange(4), attention, 15, last=False) == []
    first, second, *_ = timer.follow(WORDS, np.r_[:4, 18:40], attention, 40, last=True)
    assert (first.start, first.end, second.start) == (0, 16, 18)


@pytest.mark.parametrize(
    ("spoken", "expected"),
    [
        ((0, 1, 2, 3), []),
        ((0, 2, 3), [("skipped", "bravo", 10)]),
        ((0, 1), [("skipped", "gamma delta", 20)]),
        ((0, 1, 2, 1, 2, 3), [("repeated", "bravo gamma", 30)]),
        ((0, 1, 1, 1, 1, 2, 3), [("repeated", "bravo", 20)]),
        ((0, 1, 2, 3, 3, 3, 3), [("run_on", "delta", 40)]),
    ],
)
def test_each_kind_of_fault_is_found_where_it_is(spoken, expected):
    found = find_faults(WORDS, np.arange(10 * len(spoken)), reading(*spoken), cut_off=False)
    assert [(one.kind, " ".join(word.text for word in one.words), one.start) for one in found] == expected


def test_only_a_head_that_moves_with_the_speech_is_chosen():
    follows, staring, backwards = reading(0, 1, 2, 3), reading(0, 0, 0, 0), reading(3, 2, 1, 0)
    heads = np.stack([staring, np.full_like(follows, 0.05), backwards, follows, 0.6 * follows + 0.4 * staring])
    names = tuple((0, head) for head in range(5))
    assert best_heads(names, scores(heads, WORDS)) == ((0, 3),)
    assert best_heads(names[:3], scores(heads[:3], WORDS)) == ()
