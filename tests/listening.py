"""Whisper, for the tests that listen."""

import numpy as np
import pytest

from benchmarks.conversion import WHISPER
from cosyserve.batch.whisper import Whisper, heard_rate


@pytest.fixture(scope="session")
def whisper():
    return Whisper(WHISPER)


def from_pcm(pcm):
    """From 16 bits at 24 kHz, as Whisper takes it."""
    return heard_rate(np.frombuffer(pcm, "<i2") / np.float32(32768), 24000)
