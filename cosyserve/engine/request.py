"""A request as the loop takes it."""

from dataclasses import dataclass, field

from cosyserve.audio.shape import Shaper
from cosyserve.engine.channel import Channel
from cosyserve.engine.feed import Feed
from cosyserve.engine.fragments import Fragments
from cosyserve.models.prompt import Prompt
from cosyserve.sampling.params import SamplingParams

USUAL_SHARE_OF_LIMIT = 0.35  # of its max_tokens that a segment is expected to take


@dataclass(frozen=True)
class Part:
    """One segment: what the LM starts from, or else the tokens themselves. Or, token by token, a piece of one."""

    lm_input: tuple[int, ...] = ()
    min_tokens: int = 0  # both count from the segment's start
    max_tokens: int = 0
    tokens: tuple[int, ...] = ()
    awaits_text: bool = False  # at max_tokens, the next part goes on with the same segment
    reserve: int = 0  # tokens to make room for, while the segment's length isn't known
    pause: int = 0  # tokens of silence between the last sound of the segment before and this one's first
    text: str = ""  # the segment's, and the number of its ids
    text_tokens: int = 0
    prefix: int = 0  # leading positions of a segment's input that don't depend on its text

    @property
    def expected_tokens(self) -> int:
        return max(self.min_tokens, len(self.tokens), self.reserve, int(USUAL_SHARE_OF_LIMIT * self.max_tokens))


@dataclass(frozen=True, eq=False)
class Request:
    parts: list[Part]  # those that are known at the start
    prompt: Prompt  # the flow's copy; requests that hold the same object share its pages
    sampling: SamplingParams
    live: bool = True
    full_attention: bool = False
    feed: Feed[Part] | None = None  # the rest
    fragments: Fragments | None = None  # what the feed reads, where the text is streamed in
    shaper: Shaper = field(default_factory=Shaper)  # the reader's; the loop only asks for its speed
    channel: Channel = field(default_factory=Channel)
