"""One request's caller: its ticket, the thread that makes its segments, and its reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from benchmarks.simulation.clock import Clock
from benchmarks.simulation.engine import SimulatedEngine, Worker
from cosyserve.audio.shape import Shaper
from cosyserve.engine.admission import Ticket
from cosyserve.engine.delivery import ActiveRequest, AudioQueue
from cosyserve.engine.rollout import ActiveRollout
from cosyserve.errors import CosyserveError, InvalidRequestError
from cosyserve.frontend.producer import Producer
from cosyserve.frontend.request import Request, Segment
from cosyserve.models.config import SAMPLES_PER_TOKEN
from cosyserve.models.prompt import Prompt
from cosyserve.speech import Speech
from cosyserve.take import Take, Takes


def prompt_of(tokens: Sequence[int]) -> Prompt:
    nothing = torch.empty(0)
    return Prompt(tuple(tokens), nothing, nothing)


def played_at(speed: float) -> Shaper:
    """The loop only asks for its speed, so it is spared a filter graph."""
    shaper = Shaper()
    shaper.speed = speed
    return shaper


def levels_of(speech: Speech) -> list[int]:
    """One sample of each token's, clear of the fades."""
    return speech.samples[SAMPLES_PER_TOKEN // 2 :: SAMPLES_PER_TOKEN].astype(np.int32).tolist()


@dataclass
class Script:
    """What a client asks for, and how it behaves. Times are in seconds."""

    request: Request  # with the segments that are known at the start
    later: Sequence[Segment] | None = None  # those that a producer makes
    text_delay: float = 0.0  # before each of them, and before the text's end
    text_breaks: bool = False  # in place of its end
    upload: float = 0.0  # from its ticket to its request
    stall: float = 0.0  # for which its reader stops after the first chunk
    hang_up: float | None = None


class ScriptedText(Producer[Segment]):
    def __init__(self, script: Script, clock: Clock) -> None:
        self._script, self._clock, self._parts = script, clock, iter(script.later or ())
        self._allowed, self._making, self._stopped = 0, False, False
        self.made_at: list[float] = []

    def start(self, give: Callable[[Segment | None], None], fail: Callable[[BaseException], None]) -> None:
        self._give, self._fail = give, fail

    def allow(self, count: int) -> None:
        self._allowed += max(0, count)
        if self._allowed and not (self._making or self._stopped):
            self._allowed, self._making = self._allowed - 1, True
            self._clock.after(self._script.text_delay, self._made)

    def stop(self) -> None:
        self._stopped = True

    def _made(self) -> None:
        self.made_at.append(self._clock.now)
        if part := next(self._parts, None):
            self._give(part)
            self._making = False
            self.allow(0)
        elif self._script.text_breaks:
            self._fail(InvalidRequestError("The text broke off."))
        else:
            self._give(None)


class WatchedQueue(AudioQueue):
    def __init__(self, on_room: Callable[[], None], on_item: Callable[[Speech | BaseException], None]) -> None:
        super().__init__(on_room)
        self._on_item = on_item

    def put(self, item: Speech | BaseException) -> bool:
        full = super().put(item)
        self._on_item(item)
        return full


class Client:
    """It only notes what happens to it: an error that it raised inside a step would pass for the step's."""

    def __init__(
        self, engine: SimulatedEngine, script: Script, on_end: Callable[["Client"], None] = lambda _: None
    ) -> None:
        self.script, self._engine, self._clock, self._on_end = script, engine, engine.clock, on_end
        self.came_at, self.began_at, self.ended_at = engine.clock.now, -1.0, -1.0  # -1 until then
        self.worker: Worker | None = None
        self.active: ActiveRequest | None = None
        self.arrivals: list[tuple[float, float]] = []  # when each chunk was queued for it, and for how long it plays
        self.text = ScriptedText(script, engine.clock)
        self.last_items = 0  # errors and last chunks that were queued for it
        self.items_after_last = 0
        self.tokens: list[int] = []
        self.levels: list[int] = []
        self.takes: list[Take] | None = None
        self.outcome: str | BaseException | None = None  # a finish reason, "hung up" or an error
        self._ticket: Ticket | None = None
        self._unread, self._stalled = 0, False
        try:
            self._ticket = engine.admit()
        except CosyserveError as error:
            self._end(error)
            return
        self._clock.after(script.upload, self._submit)
        if script.hang_up is not None:
            self._clock.after(script.hang_up, partial(self._end, "hung up"))

    def _submit(self) -> None:
        if self.outcome:
            return
        try:
            self._engine.check_available()
        except CosyserveError as error:
            self._end(error)
            return
        worker, request = self._engine.worker, self.script.request
        if self.script.later is not None:
            request = replace(request, producer=self.text)
        active = (ActiveRollout if request.rollout else ActiveRequest)(request, self._begin, worker.inbox.append)
        active.audio = WatchedQueue(partial(worker.inbox.append, active.state.resume), self._arrive)
        self.worker, self.active, worker.readers[active] = worker, active, None
        worker.inbox.append(partial(worker.loop.add, active))
        if request.producer:
            request.producer.start(
                lambda segment: worker.inbox.append(partial(worker.loop.supply, active, segment)),
                lambda error: worker.inbox.append(partial(worker.loop.close, active, error)),
            )

    def _begin(self) -> None:
        assert self._ticket and self.began_at < 0, "a request began twice"
        self.began_at = self._clock.now
        self._ticket.release()

    def _arrive(self, item: Speech | BaseException) -> None:
        self._engine.steps_with_no_sound = 0
        self.items_after_last += self.last_items > 0
        self.last_items += isinstance(item, BaseException) or item.finish_reason is not None
        if isinstance(item, Speech) and len(item.samples):
            self.arrivals.append((self._clock.now, item.duration / self.script.request.shaper.speed))
        self._unread += 1
        if not self._stalled:
            self._read()
            if self.script.stall and len(self.arrivals) == 1 and not self.outcome:
                self._stalled = True
                self._clock.after(self.script.stall, self._read)

    def _read(self) -> None:
        if self._stalled and self.active and self.active.state.paused:
            self._engine.faults.counts["pauses for a reader"] += 1
        self._stalled = False
        while self.active and self._unread and not self.outcome:
            self._unread -= 1
            try:
                chunk = self.active.audio.get()
            except Exception as error:
                self._end(error.with_traceback(None))
                return
            self.tokens += chunk.tokens
            self.levels += levels_of(chunk)
            if isinstance(chunk, Takes):
                self.takes = chunk.takes
            if chunk.finish_reason:
                self._end(chunk.finish_reason)

    def _end(self, outcome: str | BaseException) -> None:
        if self.outcome:
            return
        self.outcome, self.ended_at = outcome, self._clock.now
        if self._ticket:
            self._ticket.release()
        if self.worker and self.active:
            del self.worker.readers[self.active]
            self.worker.inbox.append(partial(self.worker.loop.close, self.active))
            if self.active.request.producer:
                self.active.request.producer.stop()
        self._on_end(self)
