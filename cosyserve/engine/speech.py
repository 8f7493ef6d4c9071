"""What the engine gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class SpokenSegment:
    """Where one piece of the text was spoken, in seconds from the utterance's start."""

    text: str
    start: float
    end: float
    text_tokens: int


@dataclass(frozen=True, eq=False)
class Speech:
    """An utterance, or one chunk of a stream."""

    samples: NDArray[np.float32] = field(repr=False)  # mono, within ±1
    sample_rate: int
    tokens: list[int] = field(repr=False)  # the speech tokens that were turned into sound
    # "length" if the model ran into its limit in any segment. None in every chunk of a stream but the last.
    finish_reason: FinishReason | None = None
    segments: list[SpokenSegment] = field(default_factory=list, repr=False)  # those that end in it


def join(chunks: Sequence[Speech]) -> Speech:
    tokens = [token for chunk in chunks for token in chunk.tokens]
    segments = [segment for chunk in chunks for segment in chunk.segments]
    samples = np.concatenate([chunk.samples for chunk in chunks])
    return Speech(samples, chunks[0].sample_rate, tokens, chunks[-1].finish_reason, segments)
