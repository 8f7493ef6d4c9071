"""What the scheduler may use, and the work that it hands out."""

from collections.abc import Sequence
from dataclasses import dataclass

from cosyserve.scheduler.states import SegmentState, SharedPrompt


@dataclass(frozen=True)
class Limits:
    lm_slots: int  # segments in the LM at once
    lm_blocks: int
    block_size: int  # positions
    step_tokens: int  # positions in one LM step
    flow_pages: int  # a page holds one chunk
    wave_batch: int
    paced: bool = False  # whether requests wait for the device to have time for them, as well as memory


@dataclass(slots=True)  # a frozen one takes four times as long to make
class LmWork:
    segment: SegmentState
    start: int  # the first position to compute
    count: int
    position: int | None  # of the token to sample; None in the middle of a long input
    needs_history: bool
    copies: Sequence[tuple[int, int]] = ()  # blocks to copy first, as (from, to)
    saves: bool = False  # they save its prefix, rather than restore it


@dataclass(frozen=True)
class WaveWork:
    segment: SegmentState
    chunk: int  # counted from the prompt's start
    pages: list[int]  # of every chunk up to and including this one
    prompt: SharedPrompt | None  # set where the chunk belongs to a shared prompt
    emits: bool  # False for a shared chunk, and for one that is recomputed
    last: bool


@dataclass(frozen=True)
class LmPlan:
    work: list[LmWork]
    began: float


@dataclass(frozen=True)
class WavePlan:
    work: list[WaveWork]
    began: float


@dataclass(frozen=True)
class Overflow:
    """A segment that wouldn't fit even alone. Its request must be closed."""

    segment: SegmentState
    cache: str


Plan = LmPlan | WavePlan | Overflow
