"""What the scheduler knows of a request and of a segment, and the one table of a segment's moves."""

import math
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum, auto

from cosyserve.models.config import CHUNK_TOKENS, LOOKAHEAD_TOKENS


class Status(IntEnum):
    WAITING = auto()
    READY = auto()
    RUNNING = auto()
    AWAITING_TEXT = auto()
    DRAINING = auto()
    FINISHED = auto()


# In Python 3.11, `Status.READY` costs ten times as much as a plain name, and a step looks at hundreds.
WAITING, READY, RUNNING, AWAITING_TEXT, DRAINING, FINISHED = Status

TRANSITIONS = frozenset(
    {
        (WAITING, READY),  # started
        (WAITING, DRAINING),  # started with its tokens supplied
        (READY, RUNNING),  # a step is in flight
        (RUNNING, READY),
        (READY, WAITING),  # preempted
        (RUNNING, AWAITING_TEXT),  # streamed text ran out
        (AWAITING_TEXT, WAITING),  # more came
        (RUNNING, DRAINING),  # the LM ended or hit its limit
        *((status, FINISHED) for status in Status if status is not FINISHED),
    }
)


class IllegalTransitionError(RuntimeError):
    """A bug: a segment was moved in a way that the table doesn't have."""


def shared_chunks(prompt_tokens: int) -> int:
    """Of a prompt: those that no request's tokens can change."""
    return max(0, prompt_tokens - LOOKAHEAD_TOKENS) // CHUNK_TOKENS


@dataclass(eq=False)
class SharedPrompt:
    """The flow's pages for the chunks of a prompt that no request's tokens can change."""

    pages: list[int]
    users: set["SegmentState"] = field(default_factory=set)
    solved: int = 0
    in_flight: bool = False


@dataclass(eq=False, slots=True)
class RequestState:
    """A request's segments are heard in order."""

    live: bool  # someone is listening as it is made, so it has deadlines
    on_begin: Callable[[], None] = lambda: None  # called as it leaves the queue
    speed: float = 1.0  # at which it is played
    rollout: bool = False  # its segments all have the same input
    voiced: bool = True  # False where it wants only tokens
    segments: deque["SegmentState"] = field(default_factory=deque)  # the unfinished ones
    tokens_to_come: int | None = None  # expected of the segments that it doesn't have yet; None if nobody can tell
    chunks_made: int = 0  # of its finished segments
    paused: bool = False  # its client isn't reading
    begun: bool = False  # it has left the queue
    asked_at: float | None = None  # when it first had text
    deliveries: int = 0
    served_at: float = 0.0  # when it arrived, or last got audio
    dry_at: float | None = None  # when its listener runs out of audio
    awaiting_since: float | None = None  # since when it has awaited text

    def resume(self) -> None:
        self.paused = False


@dataclass(eq=False, slots=True)
class SegmentState:
    request: RequestState
    prompt: Hashable  # equal for segments that may share the flow's prompt
    prompt_tokens: int
    inputs: int  # LM positions that aren't generated; 0 where the tokens are supplied
    max_tokens: int
    expected_tokens: int
    spoken: int = 0  # tokens that the flow may have
    awaits_text: bool = False  # at max_tokens it stops rather than ends
    paged: bool = True  # False where the flow solves it whole, with no cache
    whole: bool = False  # the flow gets none of its tokens until the LM has ended
    prefix: tuple[int, ...] = ()  # the ids that its input shares with other segments'; never all of it

    status: Status = WAITING
    order: int | None = None  # in which the segments were first started

    slot: int | None = None  # its place in the LM's batch
    blocks: list[int] = field(default_factory=list)
    cached: int = 0  # LM positions computed or in flight
    sampled: int = 0  # tokens that have come back
    planned: int = 0  # those and the ones in flight
    lm_steps: int = 0  # in flight
    has_history: bool = False  # its slot holds its recent tokens
    owes_prefix: bool = False  # it computed its prefix itself, and has yet to offer it

    shared: SharedPrompt | None = None
    pages: list[int] = field(default_factory=list)
    solved: int = 0  # own pages that are filled
    chunks_done: int = 0  # own chunks whose audio was delivered; above `solved` after an eviction
    wave_in_flight: bool = False
    shared_chunks: int = field(init=False)

    def __post_init__(self) -> None:
        self.shared_chunks = shared_chunks(self.prompt_tokens) if self.paged else self.prompt_tokens // CHUNK_TOKENS

    def move(self, status: Status) -> None:
        if (self.status, status) not in TRANSITIONS:
            raise IllegalTransitionError(f"{self.status.name} to {status.name}")
        self.status = status

    @property
    def spare(self) -> bool:
        """A whole file's later segment. It fills up batches, with memory that nobody else wants."""
        return not self.request.live and bool(self.request.segments) and self.request.segments[0] is not self

    @property
    def rank(self) -> tuple[bool, float]:
        """Under shortage the lower one wins."""
        return self.spare, math.inf if self.order is None else self.order

    def outranks(self, other: "SegmentState") -> bool:
        """Whether it may take the other's memory."""
        return other is not self and (self.rank < other.rank or other.request.paused or other.status is AWAITING_TEXT)

    def victim_order(self) -> tuple[bool, bool, bool, int]:
        return self.status is not AWAITING_TEXT, not self.request.paused, not self.spare, -(self.order or 0)

    def own_chunks(self, tokens: int) -> int:
        """Chunks past the shared ones, were it to speak so many tokens."""
        return -(-(self.prompt_tokens + tokens) // CHUNK_TOKENS) - self.shared_chunks

    def has_tokens_for(self, own_chunk: int) -> bool:
        if self.status is DRAINING:
            return own_chunk < self.own_chunks(self.spoken)
        needed = (self.shared_chunks + own_chunk + 1) * CHUNK_TOKENS + LOOKAHEAD_TOKENS
        return self.paged and not self.whole and self.prompt_tokens + self.spoken >= needed
