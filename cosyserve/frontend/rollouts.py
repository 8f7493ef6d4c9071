"""The checks of what a trainer sends: how many takes it wants, and tokens to turn into sound."""

import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from cosyserve.errors import InvalidRequestError
from cosyserve.models.config import ModelConfig

MAX_TAKES = 64
MAX_TAKE_CHARACTERS = 4096  # before the text is read; its ids are counted after


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_takes(n: int, audio: bool) -> None:
    if not (_is_integer(n) and 1 <= n <= MAX_TAKES):
        raise InvalidRequestError(f"n must be an integer from 1 to {MAX_TAKES}.", "n")
    if not isinstance(audio, bool):
        raise InvalidRequestError(f"audio must be true or false, not {type(audio).__name__}.", "audio")


def spoken_tokens(tokens: Sequence[int], config: ModelConfig) -> tuple[int, ...]:
    """Those that the flow would get had the LM just sampled them: no stop id, and no long silence."""
    rules, vocabulary = config.rules, config.lm.speech_vocabulary
    _, most = rules.length_bounds(rules.segment_cap)
    if getattr(tokens, "ndim", None) != 1 and not isinstance(tokens, list | tuple):
        raise InvalidRequestError(f"tokens must be a list of integers, not {type(tokens).__name__}.", "tokens")
    if len(tokens) > most:
        raise InvalidRequestError(f"There are {len(tokens):,} tokens; the limit is {most:,}.", "tokens")
    ids = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
    if ids and _is_integer(ids[-1]) and vocabulary <= ids[-1] < config.lm.logits:
        ids.pop()
    if not ids:
        raise InvalidRequestError("There are no speech tokens.", "tokens")
    for index, token in enumerate(ids):
        if not (_is_integer(token) and 0 <= token < vocabulary):
            raise InvalidRequestError(f"tokens[{index}] is not an integer from 0 to {vocabulary - 1}.", "tokens")
    runs = itertools.groupby(map(int, ids), rules.silence_ids.__contains__)
    return tuple(token for silent, run in runs for token in list(run)[: rules.max_silence if silent else None])
