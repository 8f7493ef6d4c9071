"""Mono 16-bit WAV with the standard library alone, since GPU boxes are often bare."""

import io
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]


def read_wav(data: bytes) -> tuple[Samples, int]:
    """Samples and rate of a file that we wrote. Anyone else's goes through `decode`."""
    with wave.open(io.BytesIO(data)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768), file.getframerate()


def read_bundled_clip(path: Path) -> tuple[Samples, int]:
    return read_wav(path.read_bytes())
