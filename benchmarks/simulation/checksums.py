"""The stand-in networks' arithmetic, and what it gives for a segment that is spoken alone, with no cache.

Python hashes numbers, and tuples of them, alike in every process.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cosyserve.frontend.request import Request, Segment
from cosyserve.models.config import CHUNK_TOKENS, LOOKAHEAD_TOKENS, ModelConfig
from cosyserve.sampling.params import Column

KEY = int(Column.KEY)
VOCODER_LOOKAHEAD = 2  # tokens whose sound waits for the next chunk
STOP_ODDS = 3  # one token in so many is a stop id, once that is allowed


def position_value(weights: int, position: int, token: int) -> int:
    """What the LM's cache holds for one position. A step's logits are the sum of these."""
    return hash((weights, position, token)) & 0xFFFFFFFF


def sample(logits: float, key: int, previous: int, limit: int, vocabulary: int) -> int:
    """`previous` stands for the recent tokens that RAS looks at."""
    drawn = hash((logits, key, previous)) >> 8
    return vocabulary if limit > vocabulary and not (drawn >> 24) % STOP_ODDS else drawn % vocabulary


def logprob(logits: float) -> float:
    return -(logits % 1024) / 64


def page_value(weights: int, prompt: tuple[int, ...], tokens: Sequence[int], pages: Sequence[object]) -> int:
    """Of the chunk that follows these pages."""
    start = len(pages) * CHUNK_TOKENS
    return hash((weights, prompt, (*prompt, *tokens)[start : start + CHUNK_TOKENS + LOOKAHEAD_TOKENS], *pages))


def whole_value(weights: int, prompt: tuple[int, ...], tokens: Sequence[int]) -> int:
    """Under full attention, of every chunk."""
    return hash((weights, prompt, *tokens))


def new_tokens(prompt: int, tokens: int, chunk: int) -> int:
    """Those of a chunk that aren't the prompt's."""
    return max(0, min((chunk + 1) * CHUNK_TOKENS, prompt + tokens) - max(chunk * CHUNK_TOKENS, prompt))


def vocode(state: tuple[int, int], mel: int, tokens: int, last: bool) -> tuple[tuple[int, int], int]:
    """The next state, which is a level of sound and the tokens held back, and how many tokens have that level."""
    level, held = state
    count = max(0, held + tokens - (0 if last else VOCODER_LOOKAHEAD))
    return (1 + (hash((level, mel)) & 0x7FFFFF), held + tokens - count), count  # exact in float32, and never silence


@dataclass
class Expected:
    """Of one segment."""

    pause: int  # tokens of silence that it asks for
    sampled: list[int]  # with the stop id
    logprobs: list[float]
    spoken: list[int]
    levels: list[int]  # of the sound, for each spoken token
    positions: int  # that it needs of the LM's cache
    pages: int  # and of the flow's


def expect(request: Request, parts: Sequence[Segment], weights: int, config: ModelConfig) -> list[Expected]:
    """`parts` are all of the request's segments, or instalments of them."""
    segments: list[list[Segment]] = []
    for part in parts:
        if not (segments and segments[-1][-1].awaits_text):
            segments.append([])
        segments[-1].append(part)
    expected = []
    for index, instalments in enumerate(segments):
        sampled, logprobs, positions = _generate(request, index, instalments, weights, config)
        spoken = [*instalments[0].tokens, *_without_long_silence(sampled, index > 0 and not request.rollout, config)]
        levels, pages = _sound(request, spoken, weights) if request.voiced else ([], 0)
        expected.append(Expected(instalments[0].pause_before, sampled, logprobs, spoken, levels, positions, pages))
    return expected


def _generate(
    request: Request, index: int, instalments: list[Segment], weights: int, config: ModelConfig
) -> tuple[list[int], list[float], int]:
    sampled: list[int] = []
    logprobs: list[float] = []
    unread: list[int] = []
    vocabulary, positions, logits = config.lm.speech_vocabulary, 0, 0
    for part in instalments:
        unread += part.lm_input
        while len(sampled) < part.max_tokens and vocabulary not in sampled[-1:]:
            for token in unread:
                logits += position_value(weights, positions, token)
                positions += 1
            limit = vocabulary if len(sampled) < part.min_tokens else config.lm.logits
            key = request.sampling.draw(0, index, len(sampled), limit)[0][KEY]
            unread = [sample(logits, key, sampled[-1] if sampled else 0, limit, vocabulary)]
            sampled += unread
            logprobs.append(logprob(logits))
    return sampled, logprobs, positions


def _without_long_silence(sampled: list[int], follows_another: bool, config: ModelConfig) -> list[int]:
    spoken, run, most = [], 0, min(2, config.rules.max_silence) if follows_another else config.rules.max_silence
    for token in sampled:
        run, most = (run + 1, most) if token in config.rules.silence_ids else (0, config.rules.max_silence)
        if run <= most and token < config.lm.speech_vocabulary:
            spoken.append(token)
    return spoken


def _sound(request: Request, spoken: list[int], weights: int) -> tuple[list[int], int]:
    prompt, state = request.prompt.tokens, (0, 0)
    chunks = -(-(len(prompt) + len(spoken)) // CHUNK_TOKENS)
    pages: list[int] = []
    levels: list[int] = []
    for chunk in range(chunks):
        whole = request.full_attention
        pages.append(whole_value(weights, prompt, spoken) if whole else page_value(weights, prompt, spoken, pages))
        if tokens := new_tokens(len(prompt), len(spoken), chunk):
            state, count = vocode(state, pages[-1], tokens, chunk == chunks - 1)
            levels += [state[0]] * count
    return levels, 0 if request.full_attention else chunks
