"""A voice as a request takes it."""

import functools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import torch

from cosyserve.models.config import FRAMES_PER_TOKEN, MEL_BINS, FlowConfig
from cosyserve.models.prompt import Prompt

SYNTHETIC_TOKENS = 87


@dataclass(frozen=True, eq=False)
class Voice:
    prompt: Prompt  # whole: only the flow's copy is ever trimmed
    transcript: str | None
    transcript_ids: tuple[int, ...] = ()  # an imported voice's transcript, without the system prompt and the marker


class LoadedVoices:
    """The voices that were used last. One key gives one object, because only then do requests share its pages."""

    def __init__(self, size: int) -> None:
        self._by_key: weakref.WeakValueDictionary[Hashable, Voice] = weakref.WeakValueDictionary()
        self._keep_alive = functools.lru_cache(size)(lambda voice: voice)

    def get(self, key: Hashable) -> Voice | None:
        return (voice := self._by_key.get(key)) and self._keep_alive(voice)

    def keep(self, key: Hashable, voice: Voice) -> Voice:
        """Returns the voice that is kept, which is an earlier one if the key has one."""
        return self._keep_alive(self._by_key.setdefault(key, voice))


def synthetic_voice(config: FlowConfig, tokens: int = SYNTHETIC_TOKENS, seed: int = 0) -> Voice:
    """Random numbers in a voice's shape, for weights that have no enrolment networks."""
    random = np.random.RandomState(seed)
    prompt = Prompt(
        tuple(random.randint(config.speech_vocabulary, size=tokens).tolist()),
        torch.tensor(random.normal(-5, 2, (FRAMES_PER_TOKEN * tokens, MEL_BINS)), dtype=torch.float32),
        torch.tensor(random.normal(size=config.speaker_size), dtype=torch.float32),
    )
    return Voice(prompt, "A made-up voice.")
