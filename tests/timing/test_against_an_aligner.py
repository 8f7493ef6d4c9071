"""The starter's word starts against wav2vec2's."""

import numpy as np
import pytest

from tests.support import SENTENCES

pytestmark = pytest.mark.heavy  # and it downloads a model


def test_word_starts_are_near_those_of_a_forced_alignment(engine):
    from benchmarks.word_times import NEAR, Aligner, start_errors

    errors, *_ = start_errors(engine, Aligner(), SENTENCES[:20], "ljspeech")
    assert np.mean(np.abs(errors) <= NEAR) >= 0.92
