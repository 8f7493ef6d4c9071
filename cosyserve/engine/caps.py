"""How many text ids a segment may have, given the flow's pages that it can count on."""

import bisect

from cosyserve.engine.request import Part
from cosyserve.models.config import CHUNK_TOKENS, SpeechRules

MIN_CAP = 12
MOST_SHORTENING = 3  # under load; any shorter, and most sentences would be cut in the middle


def cap_for(rules: SpeechRules, pages: float, prompt_tokens: int) -> int:
    """The checkpoint's cap, or less where a segment of that size and its prompt would outgrow so many pages."""
    caps = range(min(MIN_CAP, rules.segment_cap), rules.segment_cap + 1)
    room = CHUNK_TOKENS * pages - prompt_tokens
    fitting = bisect.bisect(caps, room, key=lambda cap: Part((), *rules.length_bounds(cap)).expected_tokens)
    return caps[max(0, fitting - 1)]


def cap_under_load(rules: SpeechRules, page_share: float, prompt_tokens: int) -> int:
    return max(rules.segment_cap // MOST_SHORTENING, cap_for(rules, page_share, prompt_tokens))
