"""What a rollout gives back, for reinforcement learning."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cosyserve.speech import FinishReason, Speech


@dataclass(frozen=True, eq=False)
class Take:
    """One reading of a text. The LM's input was: start id, `text_ids`, task id, `prompt_tokens`."""

    tokens: list[int] = field(repr=False)  # all that were sampled; after a "stop", the last is the stop id
    logprobs: list[float] = field(repr=False)  # one for each, under the model: before temperature, top-p and RAS
    finish_reason: FinishReason | Literal["abort"]
    speech: Speech | None
    text_ids: list[int] = field(repr=False)
    prompt_tokens: list[int] = field(repr=False)
    weight_version: str
    seed: int | None = None  # the rollout's


@dataclass(frozen=True, eq=False)
class Takes(Speech):
    """A rollout's only chunk, which has no sound of its own; not public."""

    takes: list[Take] = field(default_factory=list, repr=False)
    # Where heads are watched, each take's [heads, sounding tokens, text ids].
    attention: list[NDArray[np.float32]] = field(default_factory=list, repr=False)
