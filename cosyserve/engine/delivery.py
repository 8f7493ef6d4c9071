"""Where a request's audio is delivered: its segments' chunks in order, with even pauses, into its reader's queue."""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cosyserve.engine.segment import ActiveSegment
from cosyserve.engine.transcript import Transcript
from cosyserve.errors import GenerationError
from cosyserve.frontend.request import Request, Segment
from cosyserve.models.config import SAMPLE_RATE, SAMPLES_PER_TOKEN, TOKENS_PER_SECOND, ModelConfig
from cosyserve.scheduler.states import RequestState, SegmentState
from cosyserve.speech import FinishReason, Speech, SpokenSegment, join
from cosyserve.timing.words import Mark

logger = logging.getLogger(__name__)

MAX_UNREAD = 30 * SAMPLE_RATE  # past this the request waits for its reader, until half of it is read
NOTHING_TO_SAY = SAMPLE_RATE // 5  # samples of silence for a text with no words
MIN_PREFIX = 4  # positions; fewer aren't worth a copy


@dataclass(frozen=True, eq=False)
class Paced(Speech):
    """A chunk that plays at a speed of its own, in place of its request's. No caller sees one."""

    speed: float = 1.0


class ActiveRequest:
    """A request while the loop has it. Other threads may use only `audio`."""

    def __init__(
        self, request: Request, on_begin: Callable[[], None], on_engine_thread: Callable[[Callable[[], None]], None]
    ) -> None:
        self.request = request
        self.state = RequestState(request.live, on_begin, request.shaper.speed, request.rollout, request.voiced)
        self.audio = AudioQueue(on_room=partial(on_engine_thread, self.state.resume))
        self.has_all_segments = False
        self.last_pause = 0.0  # seconds that the text asks for after its last segment, until they are delivered
        self.last_marks: tuple[Mark, ...] = ()  # those that stand there, likewise
        self.over = False  # its last chunk is delivered, or it was closed
        self._segments: deque[ActiveSegment] = deque()  # those with audio still to deliver
        self._count = 0  # of segments so far
        self._samples = 0.0  # delivered, as `_length` counts them
        self._start: float | None = None  # the sample at which the first of `_segments` began to be heard
        self._silence: int | None = None  # tokens of it that the last segment ended in
        self._silent_seconds = 0.0  # for which those play
        self._silent_id = 0
        self._finish_reason: FinishReason = "stop"
        self._told: Segment | None = None  # the last whose skipped text was delivered
        self._untold: list[str] = []  # that text, until the next chunk takes it
        self._transcript = Transcript() if request.timed else None

    @property
    def awaiting_text(self) -> ActiveSegment | None:
        """In token mode, the segment whose next instalment has yet to come."""
        last = self._segments[-1] if self._segments else None
        return last if last and (last.instalments[-1] if last.instalments else last.segment).awaits_text else None

    def add(self, segment: Segment, config: ModelConfig) -> ActiveSegment:
        self._silent_id = (*config.rules.silence_ids, 0)[0]
        self._segments.append(ActiveSegment(self.request, self._count, segment, self._state_for(segment), config))
        self._count += 1
        return self._segments[-1]

    def remake(self, old: ActiveSegment) -> ActiveSegment:
        """Another attempt, in place of one that has made no audio."""
        new = ActiveSegment(
            self.request, old.index, old.segment, self._state_for(old.segment), old.config, old.attempt + 1
        )
        self._segments[self._segments.index(old)] = new
        return new

    def _state_for(self, segment: Segment) -> SegmentState:
        request, prompt = self.request, segment.prompt or self.request.prompt
        # An estimate of word times is better for knowing the segment's length, if nobody is waiting to listen.
        whole = request.remakes > 0 if request.heads else request.timed and not (request.live or segment.awaits_text)
        return SegmentState(
            self.state,
            prompt,
            prompt_tokens=len(prompt.tokens),
            inputs=len(segment.lm_input),
            max_tokens=segment.max_tokens,
            expected_tokens=segment.expected_tokens,
            spoken=len(segment.tokens),
            awaits_text=segment.awaits_text,
            paged=self.request.voiced and not self.request.full_attention,
            whole=whole,
            prefix=segment.lm_input[: segment.prefix] if segment.prefix >= MIN_PREFIX else (),
        )

    def deliver(self) -> float:
        """Gives the reader all that is next in order, and returns the seconds for which it will play."""
        before = self._samples
        while self._segments and self._segments[0].chunks:
            active = self._segments[0]
            own, segment = active.chunks.popleft(), active.segment
            chunk = own
            if segment.skipped and segment is not self._told:
                self._untold, self._told = list(segment.skipped), segment
            if self._start is None:
                pause = self._pause_before(active)
                chunk, self._start = join([pause, chunk]), self._samples + self._length(pause, segment.speed)
            if self._transcript:
                self._transcript.add_chunk(active, own, self._time(self._start), self._seconds(1, segment))
            self._samples += self._length(chunk, segment.speed)
            if segment.gain != 1:
                chunk = replace(chunk, samples=np.clip(chunk.samples * np.float32(segment.gain), -1, 1))
            if chunk.finish_reason:
                chunk = replace(chunk, segments=self._end(active, self._start))
            self._put(Paced(**vars(chunk), speed=segment.speed) if segment.speed else chunk)
        if self.has_all_segments and not self._segments and not self.over:  # the text ended after its audio did
            nothing = 0 if self._count or self.last_pause else NOTHING_TO_SAY
            self._note_marks(self.last_marks, self.last_pause)
            self._put_pause(self.last_pause)
            self._samples, self.last_pause, self.last_marks = self._samples + nothing, 0.0, ()
            self._put(Speech(np.zeros(nothing, np.float32), SAMPLE_RATE, []))
        return (self._samples - before) / SAMPLE_RATE / self.request.shaper.speed

    def aborted(self) -> Speech | Exception:
        """What its reader gets if an operator ends it."""
        return GenerationError("The request was aborted by the engine's operator.")

    def _length(self, chunk: Speech, speed: float | None) -> float:
        """In samples that play at the request's speed."""
        return len(chunk.samples) * (self.request.shaper.speed / speed if speed else 1)

    def _time(self, samples: float) -> float:
        return samples / (SAMPLE_RATE * self.request.shaper.speed)

    def _note_marks(self, marks: Iterable[Mark], pause: float) -> None:
        """Those that stand before or inside a pause which is about to be delivered."""
        if self._transcript:
            self._transcript.add_pause(marks, self._time(self._samples) - self._silent_seconds, pause)

    def _pause_before(self, active: ActiveSegment) -> Speech:
        """The wanted pause, less the silence that both segments have. It counts as tokens, but skips the flow.

        One that the text asks for is delivered here, since it plays at no speed.
        """
        segment, leading, count = active.segment, active.count_silence(active.spoken), 0
        if segment.pause is not None:
            self._note_marks(
                [mark for word in segment.words[:1] for mark in word.marks if mark.pause_after], segment.pause
            )
            self._put_pause(segment.pause - self._seconds(leading, segment))
        elif self._silence is not None:
            count = max(0, segment.pause_before - self._silence - leading)
        return Speech(np.zeros(count * SAMPLES_PER_TOKEN, np.float32), SAMPLE_RATE, [self._silent_id] * count)

    def _seconds(self, tokens: int, segment: Segment) -> float:
        return tokens / TOKENS_PER_SECOND / (segment.speed or self.request.shaper.speed)

    def _put_pause(self, seconds: float) -> None:
        """Less the silence that was heard last. Its chunks take no memory until they are read."""
        length = round((seconds - self._silent_seconds) * SAMPLE_RATE)
        for start in range(0, length, SAMPLE_RATE):
            zeros = np.broadcast_to(np.float32(0), min(SAMPLE_RATE, length - start))
            chunk = Paced(zeros, SAMPLE_RATE, [self._silent_id] * (len(zeros) // SAMPLES_PER_TOKEN))
            self._samples += self._length(chunk, chunk.speed)
            self._put(chunk)

    def _end(self, active: ActiveSegment, start: float) -> list[SpokenSegment]:
        self._segments.popleft()
        self._start, self._silence, segment = None, active.count_silence(reversed(active.spoken)), active.segment
        self._silent_seconds = self._seconds(self._silence, segment)
        if self.request.producer:
            self.request.producer.allow(1)
        if active.finish_reason == "length":
            self._finish_reason, limit = "length", segment.max_tokens
            if segment.min_tokens < limit:
                logger.warning("The LM didn't stop, so a segment was cut at its limit of %d tokens.", limit)
        spoken = SpokenSegment(segment.text, self._time(start), self._time(self._samples), segment.text_tokens)
        return [spoken] if segment.lm_input else []

    def _put(self, chunk: Speech) -> None:
        self.over = self.has_all_segments and not self._segments and not (self.last_pause or self.last_marks)
        reason = self._finish_reason if self.over else None
        chunk, self._untold = replace(chunk, finish_reason=reason, seed=self.request.seed, skipped=self._untold), []
        self.state.paused = self.audio.put(self._transcript.onto(chunk) if self._transcript else chunk)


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
