"""Converting one of the starter's voices to the other keeps most words. `benchmarks.conversion` hears all fifty."""

import pytest

pytestmark = pytest.mark.online


def test_conversion_keeps_the_words(engine):
    from benchmarks.conversion import word_error
    from benchmarks.word_error import SENTENCES, VOICES, Listener

    listener, sentences = Listener(), SENTENCES.read_text().splitlines()[:4]
    errors = [word_error(engine, listener, *pair, sentences) for pair in (VOICES, VOICES[::-1])]
    assert sum(errors) / 2 <= 0.3  # among so few words, one garbled phrase is five points
