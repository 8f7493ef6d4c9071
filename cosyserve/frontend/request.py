"""A request and its segments, as the front end hands them to the engine."""

from dataclasses import dataclass, field

from cosyserve.audio.shape import Shaper
from cosyserve.frontend.producer import Producer
from cosyserve.frontend.streamed_text import StreamedText
from cosyserve.models.config import Heads
from cosyserve.models.prompt import Prompt
from cosyserve.sampling.params import SamplingParams
from cosyserve.timing.words import Mark, Word

USUAL_SHARE_OF_LIMIT = 0.35  # of its max_tokens that a segment is expected to take


@dataclass(frozen=True)
class Segment:
    """What the LM speaks in one go: its input, or for a conversion the tokens themselves.

    In token mode a segment comes in instalments, and all but the last have `awaits_text`.
    """

    lm_input: tuple[int, ...] = ()
    min_tokens: int = 0  # both count from the segment's start
    max_tokens: int = 0
    tokens: tuple[int, ...] = ()
    awaits_text: bool = False  # at max_tokens, it goes on with the next instalment
    reserve: int = 0  # tokens to make room for, while the segment's length isn't known
    pause_before: int = 0  # tokens of silence between the last sound of the segment before and this one's first
    text: str = ""  # the segment's, and the number of its ids
    text_tokens: int = 0
    prefix: int = 0  # leading positions of a segment's input that don't depend on its text
    lead_ids: int = 0  # text ids before its own: those of the system prompt and the transcript
    skipped: tuple[str, ...] = ()  # what the model can't speak; a whole text's first segment tells it for all
    tokens_after: int | None = field(default=None, compare=False)  # expected of the later segments, if that is known
    # What the text's direction asks for. A None is the request's own.
    pause: float | None = None  # seconds as they are heard, in place of `pause_before`
    prompt: Prompt | None = None
    speed: float | None = None
    gain: float = 1.0
    # With word times. An instalment has all the words so far.
    words: tuple[Word, ...] = ()
    last_marks: tuple[Mark, ...] = ()  # those after the text's last word, on a segment that is only a pause

    @property
    def is_only_a_pause(self) -> bool:
        """As at a text's end."""
        return self.pause is not None and not self.lm_input

    @property
    def expected_tokens(self) -> int:
        return max(self.min_tokens, len(self.tokens), self.reserve, int(USUAL_SHARE_OF_LIMIT * self.max_tokens))


@dataclass(frozen=True, eq=False)
class Request:
    segments: list[Segment]  # those that are known at the start
    prompt: Prompt  # the flow's copy; requests that hold the same object share its pages
    sampling: SamplingParams
    live: bool = True  # someone is listening, so it has deadlines
    full_attention: bool = False
    producer: Producer[Segment] | None = None  # makes the other segments
    streamed_text: StreamedText | None = None  # what the producer reads, where the text is still being written
    rollout: bool = False  # its segments are takes of one text, which come back with their log-probabilities
    voiced: bool = True  # False where a rollout wants only the tokens
    sampled: bool = True  # False where its tokens are supplied
    shaper: Shaper = field(default_factory=Shaper)  # the reader's; the loop only asks for its speed
    timed: bool = False  # its chunks carry word times
    heads: Heads = ()  # that are watched for those; with none they are estimated
    remakes: int = 0  # times that a segment with a fault is made again

    @property
    def seed(self) -> int | None:
        return int(self.sampling.seed) if self.sampled else None
