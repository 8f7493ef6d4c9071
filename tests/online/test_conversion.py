"""Converting one of the starter's voices to the other keeps most words. `benchmarks.conversion` hears all fifty."""

import pytest

from benchmarks.conversion import VOICES, word_error
from tests.support import SENTENCES

pytestmark = pytest.mark.online


def test_conversion_keeps_the_words(engine, whisper):
    errors = [word_error(engine, whisper, *pair, SENTENCES[:4]) for pair in (VOICES, VOICES[::-1])]
    assert sum(errors) / 2 <= 0.15  # among so few words, one garbled phrase is five points
