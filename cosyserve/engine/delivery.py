"""Where a request's audio is delivered: its segments' chunks in order, with even pauses, into its reader's queue."""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cosyserve.engine.segment import ActiveSegment
from cosyserve.errors import GenerationError
from cosyserve.frontend.request import Request, Segment
from cosyserve.models.config import SAMPLE_RATE, SAMPLES_PER_TOKEN, ModelConfig
from cosyserve.scheduler.states import RequestState, SegmentState
from cosyserve.speech import FinishReason, Speech, SpokenSegment, join

logger = logging.getLogger(__name__)

MAX_UNREAD = 30 * SAMPLE_RATE  # past this the request waits for its reader, until half of it is read
NOTHING_TO_SAY = SAMPLE_RATE // 5  # samples of silence for a text with no words
MIN_PREFIX = 4  # positions; fewer aren't worth a copy


class ActiveRequest:
    """A request while the loop has it. Other threads may use only `audio`."""

    def __init__(
        self, request: Request, on_begin: Callable[[], None], on_engine_thread: Callable[[Callable[[], None]], None]
    ) -> None:
        self.request = request
        self.state = RequestState(request.live, on_begin, request.shaper.speed, request.rollout, request.voiced)
        self.audio = AudioQueue(on_room=partial(on_engine_thread, self.state.resume))
        self.has_all_segments = False
        self.over = False  # its last chunk is delivered, or it was closed
        self._segments: deque[ActiveSegment] = deque()  # those with audio still to deliver
        self._count = 0  # of segments so far
        self._samples = 0  # delivered
        self._start: int | None = None  # the sample at which the first of `_segments` began to be heard
        self._silence: int | None = None  # tokens of it that the last segment ended in
        self._finish_reason: FinishReason = "stop"
        self._told: Segment | None = None  # the last whose skipped text was delivered

    @property
    def awaiting_text(self) -> ActiveSegment | None:
        """In token mode, the segment whose next instalment has yet to come."""
        last = self._segments[-1] if self._segments else None
        return last if last and (last.instalments[-1] if last.instalments else last.segment).awaits_text else None

    def add(self, segment: Segment, config: ModelConfig) -> ActiveSegment:
        state = SegmentState(
            self.state,
            self.request.prompt,
            prompt_tokens=len(self.request.prompt.tokens),
            inputs=len(segment.lm_input),
            max_tokens=segment.max_tokens,
            expected_tokens=segment.expected_tokens,
            spoken=len(segment.tokens),
            awaits_text=segment.awaits_text,
            paged=self.request.voiced and not self.request.full_attention,
            prefix=segment.lm_input[: segment.prefix] if segment.prefix >= MIN_PREFIX else (),
        )
        self._segments.append(ActiveSegment(self.request, self._count, segment, state, config))
        self._count += 1
        return self._segments[-1]

    def deliver(self) -> float:
        """Gives the reader all that is next in order, and returns the seconds for which it will play."""
        before = self._samples
        while self._segments and self._segments[0].chunks:
            active = self._segments[0]
            chunk = active.chunks.popleft()
            if self._start is None:
                pause = self._pause_before(active)
                chunk, self._start = join([pause, chunk]), self._samples + len(pause.samples)
            self._samples += len(chunk.samples)
            if active.segment.skipped and active.segment is not self._told:
                chunk, self._told = replace(chunk, skipped=list(active.segment.skipped)), active.segment
            if chunk.finish_reason:
                chunk = replace(chunk, segments=self._end(active, self._start))
            self._put(chunk)
        if self.has_all_segments and not self._segments and not self.over:  # the text ended after its audio did
            self._samples += 0 if self._count else NOTHING_TO_SAY
            self._put(Speech(np.zeros(0 if self._count else NOTHING_TO_SAY, np.float32), SAMPLE_RATE, []))
        return (self._samples - before) / SAMPLE_RATE / self.request.shaper.speed

    def aborted(self) -> Speech | Exception:
        """What its reader gets if an operator ends it."""
        return GenerationError("The request was aborted by the engine's operator.")

    def _pause_before(self, active: ActiveSegment) -> Speech:
        """The wanted pause, less the silence that both segments have. It counts as tokens, but skips the flow."""
        count = 0
        if self._silence is not None:
            count = max(0, active.segment.pause_before - self._silence - active.count_silence(active.spoken))
        tokens = list(active.config.rules.silence_ids[:1] or (0,)) * count
        return Speech(np.zeros(count * SAMPLES_PER_TOKEN, np.float32), SAMPLE_RATE, tokens)

    def _end(self, active: ActiveSegment, start: int) -> list[SpokenSegment]:
        self._segments.popleft()
        self._start, self._silence, segment = None, active.count_silence(reversed(active.spoken)), active.segment
        if self.request.producer:
            self.request.producer.allow(1)
        if active.finish_reason == "length":
            self._finish_reason, limit = "length", segment.max_tokens
            if segment.min_tokens < limit:
                logger.warning("The LM didn't stop, so a segment was cut at its limit of %d tokens.", limit)
        rate = SAMPLE_RATE * self.request.shaper.speed
        spoken = SpokenSegment(segment.text, start / rate, self._samples / rate, segment.text_tokens)
        return [spoken] if segment.lm_input else []

    def _put(self, chunk: Speech) -> None:
        self.over = self.has_all_segments and not self._segments
        reason = self._finish_reason if self.over else None
        self.state.paused = self.audio.put(replace(chunk, finish_reason=reason, seed=self.request.seed))


class AudioQueue:
    """Carries chunks, or an error, from the loop's thread to a reader, sync or async."""

    def __init__(self, on_room: Callable[[], None]) -> None:
        self._on_room = on_room
        self._items: deque[Speech | BaseException] = deque()
        self._changed = threading.Condition()
        self._wake: Callable[[], object] | None = None
        self._unread = 0
        self._full = False

    def put(self, item: Speech | BaseException) -> bool:
        """Whether the reader is now so far behind that the writer should wait for `on_room`."""
        with self._changed:
            self._items.append(item)
            self._unread += len(item.samples) if isinstance(item, Speech) else 0
            self._full |= self._unread > MAX_UNREAD
            self._changed.notify()
            wake, self._wake = self._wake, None
            if wake:
                with contextlib.suppress(RuntimeError):  # the reader's event loop has closed
                    wake()
            return self._full

    def get(self) -> Speech:
        with self._changed:
            self._changed.wait_for(lambda: self._items)
            item = self._items.popleft()
            if isinstance(item, BaseException):
                raise item
            self._unread -= len(item.samples)
            if self._full and self._unread <= MAX_UNREAD // 2:
                self._full = False
                self._on_room()
            return item

    async def aget(self) -> Speech:
        arrived, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._changed:
            if self._items:
                return self.get()
            self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        await arrived.wait()
        return self.get()
