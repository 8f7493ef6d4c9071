"""A segment while it is spoken. It turns the scheduler's work into the runners' rows, and back."""

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cosyserve.frontend.request import Request, Segment
from cosyserve.models.config import CHUNK_TOKENS, SAMPLE_RATE, ModelConfig
from cosyserve.models.prompt import Prompt
from cosyserve.runner.flow import FlowRow
from cosyserve.runner.lm import LAST_TOKEN, LmRow
from cosyserve.runner.text_attention import TextAttention
from cosyserve.runner.wave import WaveRow, WaveState
from cosyserve.scheduler.plans import LmWork, WaveWork
from cosyserve.scheduler.scheduler import END, TOKEN, WITHHELD, Outcome
from cosyserve.scheduler.states import SegmentState
from cosyserve.speech import FinishReason, Speech
from cosyserve.timing.faults import Found, find_faults

FADE = SAMPLE_RATE // 250  # 4 ms at each end of a segment, which may begin or be cut off in mid-wave
FADE_IN, FADE_OUT = np.linspace(0, 1, FADE, dtype=np.float32), np.linspace(1, 0, FADE, dtype=np.float32)
LEAD_IN = 2  # silent tokens that a later segment may begin with; the pause before it makes up the rest
ATTEMPT_STRIDE = 1 << 40  # added to a segment's number when it is made again, so that it draws as no other does


@dataclass(eq=False)
class ActiveSegment:
    request: Request
    index: int
    segment: Segment  # in token mode, the latest instalment
    state: SegmentState
    config: ModelConfig
    attempt: int = 0  # how often it was made before
    instalments: deque[Segment] = field(default_factory=deque)  # those that came before they were needed
    sequence: list[int] = field(default_factory=list)  # the LM's input so far, with the sampled tokens in their places
    sampled: list[int] = field(default_factory=list)
    spoken: list[int] = field(default_factory=list)
    wave_state: WaveState = field(default_factory=WaveState)
    chunks: deque[Speech] = field(default_factory=deque)  # made, and waiting for the segments before this one
    logprobs: list[float] = field(default_factory=list)  # in a rollout, of the sampled tokens and the stop id
    stop_id: int | None = None
    ended: bool = False  # all that it will make is made
    samples_out: int = 0
    faults: list[Found] = field(default_factory=list)
    prompt: Prompt = field(init=False)
    attention: TextAttention | None = field(init=False)  # if heads are watched
    _text_positions: list[int] = field(default_factory=list)  # of its own text's ids in `sequence`, likewise
    _silent_run: int = 0
    _tokens_out: int = 0

    def __post_init__(self) -> None:
        self.prompt = self.segment.prompt or self.request.prompt
        self.sequence += self.segment.lm_input
        self.spoken += self.segment.tokens
        self.attention = TextAttention(self.config.lm, self.request.heads) if self.request.heads else None
        self._find_text()

    def advance(self) -> Segment:
        """Takes up the next instalment. Every token of the one before must be back."""
        self.segment = self.instalments.popleft()
        self.sequence += self.segment.lm_input
        self._find_text()
        return self.segment

    def _find_text(self) -> None:
        if self.attention:
            positions = [at for at, row in enumerate(self.sequence) if row >= self.config.lm.logits]
            self._text_positions = positions[self.segment.lead_ids :]

    def sounding(self) -> NDArray[np.intp]:
        """The places in `spoken` of the tokens that aren't silent."""
        return np.flatnonzero(np.isin(self.spoken, self.config.rules.silence_ids, invert=True))

    def check(self) -> list[Found]:
        """Looks for faults, once the LM has ended."""
        if self.attention and self.segment.words:
            cut_off = self.finish_reason == "length" and self.segment.min_tokens < self.segment.max_tokens
            self.faults = find_faults(self.segment.words, self.sounding(), self.attention.weights().mean(0), cut_off)
        return self.faults

    def count_silence(self, tokens: Iterable[int]) -> int:
        """How many silent tokens these begin with."""
        return sum(1 for _ in itertools.takewhile(self.config.rules.silence_ids.__contains__, tokens))

    @property
    def finish_reason(self) -> FinishReason:
        return "length" if self.segment.lm_input and len(self.sampled) == self.segment.max_tokens else "stop"

    def lm_row(self, work: LmWork) -> LmRow:
        segment, state = self.segment, self.state
        ids = self.sequence[work.start : work.start + work.count]
        if len(ids) < work.count:
            ids.append(LAST_TOKEN)
        if work.position is None or state.slot is None:
            return LmRow(ids, work.start, state.blocks, None, (), work.copies)
        limit = self.config.lm.speech_vocabulary if work.position < segment.min_tokens else self.config.lm.logits
        draw = self.request.sampling.draw(state.slot, self.index + self.attempt * ATTEMPT_STRIDE, work.position, limit)
        history = self.sampled if work.needs_history else ()
        watch = self.attention.watch(self._text_positions) if self.attention else None
        return LmRow(ids, work.start, state.blocks, draw, history, work.copies, self.request.rollout, watch)

    def accept(self, token: int) -> Outcome:
        if token >= self.config.lm.speech_vocabulary:
            self.stop_id = token
            return END
        self.sampled.append(token)
        self.sequence.append(token)
        if token in self.config.rules.silence_ids:
            self._silent_run += 1
            leading = self.index > 0 and not self.request.rollout and self._silent_run == len(self.sampled)
            if self._silent_run > self.config.rules.max_silence or (leading and self._silent_run > LEAD_IN):
                return WITHHELD
        else:
            self._silent_run = 0
        self.spoken.append(token)
        return TOKEN

    def wave_row(self, work: WaveWork) -> WaveRow:
        return WaveRow(
            FlowRow(self.prompt, self.spoken, work.chunk, work.pages), self.wave_state, work.emits, work.last
        )

    def emit(self, work: WaveWork, samples: NDArray[np.float32]) -> None:
        """Adds a chunk, faded where the segment begins or ends. The segment's last has a finish reason."""
        if not self.samples_out:
            samples[:FADE] *= FADE_IN
        if work.last:
            samples[-FADE:] *= FADE_OUT
        self.samples_out += len(samples)
        tokens = self.spoken[self._tokens_out : (work.chunk + 1) * CHUNK_TOKENS - len(self.prompt.tokens)]
        self._tokens_out += len(tokens)
        self.ended = work.last
        self.chunks.append(Speech(samples, SAMPLE_RATE, tokens, self.finish_reason if work.last else None))
