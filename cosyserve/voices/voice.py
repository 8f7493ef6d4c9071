"""A voice as a request takes it."""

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


def synthetic_voice(config: FlowConfig, tokens: int = SYNTHETIC_TOKENS, seed: int = 0) -> Voice:
    """Random numbers in a voice's shape, for weights that have no enrolment networks."""
    random = np.random.RandomState(seed)
    prompt = Prompt(
        tuple(random.randint(config.speech_vocabulary, size=tokens).tolist()),
        torch.tensor(random.normal(-5, 2, (FRAMES_PER_TOKEN * tokens, MEL_BINS)), dtype=torch.float32),
        torch.tensor(random.normal(size=config.speaker_size), dtype=torch.float32),
    )
    return Voice(prompt, "A made-up voice.")
