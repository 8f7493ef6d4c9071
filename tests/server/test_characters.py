"""Each character's time, from the words' times."""

import numpy as np
import pytest

from cosyserve import Speech
from cosyserve.server.characters import Speller
from cosyserve.speech import SpokenWord


def chunk(words, offset=0, last=False):
    """A second long."""
    spoken = [SpokenWord("", start, end, first, after) for first, after, start, end in words]
    return Speech(np.zeros(100, np.float32), 100, [], "stop" if last else None, words=spoken, offset=offset)


def spelled(speller, chunk):
    return [(one.text, round(one.start, 3), round(one.end, 3)) for one in speller.spell(chunk)]


def test_a_word_comes_with_its_space_and_the_last_character_ends_with_the_sound():
    speller = Speller()
    speller.write("*Hi* yo.", last=True)
    first = [("*", 0, 0.2), ("H", 0.2, 0.4), ("i", 0.4, 0.6), ("*", 0.6, 0.6), (" ", 0.6, 0.6)]
    assert spelled(speller, chunk([(1, 3, 0.2, 0.6)])) == first
    assert spelled(speller, chunk([(5, 8, 1.2, 1.8)], 100)) == [("y", 1.2, 1.5), ("o", 1.5, 1.8)]
    assert spelled(speller, chunk([], 200, last=True)) == [(".", 1.8, 3)]


def test_text_that_is_still_coming_is_given_as_far_as_it_is_spoken():
    speller = Speller()
    speller.write("A ")
    assert spelled(speller, chunk([(0, 1, 0.1, 0.3)])) == [("A", 0.1, 0.3), (" ", 0.3, 0.3)]
    speller.write("😀 b")
    speller.write("", last=True)
    assert [one[0] for one in spelled(speller, chunk([(4, 5, 1.1, 1.5)], 100, last=True))] == ["😀", " ", "b"]


def test_words_that_share_a_place_or_go_back_repeat_nothing():
    speller = Speller()
    speller.write("ab cd e", last=True)
    characters = spelled(speller, chunk([(3, 5, 0.1, 0.4), (0, 2, 0.3, 0.35), (3, 5, 0.5, 0.6)], last=True))
    assert "".join(one[0] for one in characters) == "ab cd e"
    times = [time for one in characters for time in one[1:]]
    assert times == sorted(times) and times[-1] == pytest.approx(1)
