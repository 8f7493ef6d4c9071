"""A voice between others, written as john(2)+ljspeech."""

import re
from collections.abc import Sequence

import torch

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError
from cosyserve.models.config import MEL_BINS
from cosyserve.models.prompt import Prompt
from cosyserve.voices.voice import Voice

MAX_PARTS = 8
_WEIGHTED = re.compile(r"(.*\S)\(\s*([-+.,\d]+)\s*\)", re.DOTALL)  # after a space, it is part of a name: Ada (2)


def blend_parts(name: str) -> list[tuple[str, float]]:
    """Each voice's name and weight, or none if it is no blend."""
    written = [part.strip() for part in re.split(r"\+(?![^()]*\))", name)]
    if not all(written) or (len(written) == 1 and not _WEIGHTED.fullmatch(written[0])):
        return []
    if len(written) > MAX_PARTS:
        raise InvalidRequestError(f"A blend has {len(written)} voices; the limit is {MAX_PARTS}.", "voice")
    parts = []
    for part in written:
        match = _WEIGHTED.fullmatch(part)
        if match and not re.fullmatch(r"[0-9]{1,6}\.?[0-9]*|\.[0-9]+", match[2]):
            raise InvalidRequestError(f"A voice's weight is a number such as 2 or 0.5, not {shown(match[2])}.", "voice")
        parts.append((match[1], float(match[2])) if match else (part, 1.0))
    if not any(weight for _, weight in parts):
        raise InvalidRequestError("A blend needs a voice whose weight is above 0.", "voice")
    return parts


def blended(shares: Sequence[tuple[Voice, float]]) -> Voice:
    """It has only an embedding, since the flow would follow any one voice's clip. The flow ignores that one's size."""
    speakers = [share * torch.nn.functional.normalize(voice.prompt.speaker, dim=0) for voice, share in shares]
    return Voice(Prompt((), torch.zeros(0, MEL_BINS), torch.stack(speakers).sum(0)), None)
