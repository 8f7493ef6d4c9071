"""The thread that runs the loop, and the only door to it from other threads."""

import contextlib
import copy
import logging
import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator

from cosyserve.engine.loop import Loop
from cosyserve.engine.request import Request
from cosyserve.errors import CosyserveError, EngineClosedError, EngineUnavailableError, GenerationError, OverloadedError
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)

POLL_SECONDS = 1e-4  # while a GPU works, which of its two lanes ends first isn't known
DRAIN_POLL_SECONDS = 0.01
QUIET_SECONDS = 0.25  # between a request's work and a chore, since one request often follows another


class Worker:
    def __init__(self, loop: Loop, max_queue: int | None = None, step_timeout: float | None = None) -> None:
        self.loop, self._scheduler, self._max_queue = loop, loop.scheduler, max_queue
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._readers: set[Request] = set()
        self._arriving: set[Request] = set()  # in the inbox
        self.stopped: str | None = None  # why it will take no more requests
        self.refusal: str | None = None  # why it takes none, while the engine is sound
        self._busy_since: float | None = None
        self._worked_at = 0.0  # when a request's step last began
        self._chore: Callable[[Loop], bool] | None = None
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._ended = threading.Event()  # its thread has, or is given up on
        self._thread = threading.Thread(target=self._run, name="cosyserve-loop", daemon=True)
        self._thread.start()
        if step_timeout:
            threading.Thread(target=self._watch, args=[step_timeout], name="cosyserve-watch", daemon=True).start()

    @property
    def queued(self) -> int:
        return len(self._arriving) + len(self._scheduler.queue)

    def page_share(self) -> float:
        return self._scheduler.page_share()

    def stats(self) -> Stats:
        caches = {} if self._ended.is_set() else self._scheduler.cache_use()
        up = not (self.stopped or self.refusal)
        return Stats(copy.deepcopy(self._scheduler.counters), up, len(self._readers), self.queued, caches)

    def check_room(self) -> None:
        if self.stopped:
            raise EngineClosedError(self.stopped)
        if self.refusal:
            raise EngineUnavailableError(self.refusal)
        if self._max_queue and self.queued >= self._max_queue:
            self._scheduler.counters.refused += 1
            raise OverloadedError(f"The queue is full, at {self._max_queue} requests. Try again shortly.")

    def stream(self, request: Request) -> Generator[Speech, None, None]:
        """Work starts at the first read, and stops when the generator is closed or dropped."""
        with self._submitted(request):
            while (chunk := request.channel.get()).finish_reason is None:
                yield chunk
        yield chunk

    async def astream(self, request: Request) -> AsyncGenerator[Speech, None]:
        with self._submitted(request):
            while (chunk := await request.channel.aget()).finish_reason is None:
                yield chunk
        yield chunk

    @contextlib.contextmanager
    def _submitted(self, request: Request) -> Generator[None, None, None]:
        request.channel.on_room = lambda: self._inbox.put(lambda: self.loop.resume(request))
        try:
            with self._lock:
                self.check_room()
                self._readers.add(request)
                self._arriving.add(request)
                self._inbox.put(lambda: self._add(request))
            if request.feed:
                request.feed.start(
                    lambda part: self._inbox.put(lambda: self.loop.supply(request, part)),
                    lambda error: self._inbox.put(lambda: self.loop.close(request, error)),
                )
            yield
        finally:  # with no lock: the garbage collector may close a generator on a thread that holds it
            self._readers.discard(request)
            request.channel.on_room = lambda: None
            self._inbox.put(lambda: self.loop.close(request))
            if request.feed:
                request.feed.stop()

    def _add(self, request: Request) -> None:
        self.loop.add(request)
        self._arriving.discard(request)

    def when_idle(self, chore: Callable[[Loop], bool]) -> bool:
        """The chore's answer, once no request has work; False if the worker stops first. For one thread at a time."""
        if self.stopped or self.refusal:
            return False
        self._inbox.put(lambda: setattr(self, "_chore", chore))
        return self._answers.get()

    def _do_chore(self) -> None:
        quiet = time.monotonic() > self._worked_at + QUIET_SECONDS
        if self._chore and quiet and not self.loop.in_flight and self._inbox.empty():
            chore, self._chore = self._chore, None
            self._answers.put(not (self.stopped or self.refusal) and chore(self.loop))

    def retire(self, reason: str, seconds: float) -> None:
        """Refuses new requests, gives those under way so long to finish, and ends. The engine lives on."""
        with self._lock:
            self.refusal = reason
        deadline = time.monotonic() + seconds
        while not self._ended.is_set() and time.monotonic() < deadline and (self._arriving or self._has_requests()):
            time.sleep(DRAIN_POLL_SECONDS)
        self._end()

    def _has_requests(self) -> bool:
        loop = getattr(self, "loop", None)
        return loop is not None and loop.has_requests

    def close(self, reason: str = "The engine is closed.") -> None:
        with self._lock:
            self.stopped = self.stopped or reason
        self._end()

    def _end(self) -> None:
        self._answers.put(False)
        self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._ended.wait()

    def _run(self) -> None:
        try:
            self.loop.platform.claim_thread()
            busy = False
            while self._take_commands(wait=not busy):
                if self._busy_since is None or self.loop.has_result:  # on a GPU, only a result is progress
                    self._busy_since = time.monotonic()
                if busy := self.loop.turn():
                    self._worked_at = time.monotonic()
                elif self._chore:
                    self._do_chore()
                if not self.loop.in_flight:
                    self._busy_since = None
        except BaseException as error:
            logger.exception("The engine's loop has died.")
            self._die(f"The engine's loop has died of {type(error).__name__}: {error}. Restart it.")
        del self.loop  # and with it the caches
        self._chore = None
        if self.stopped:
            self._fail_readers(EngineClosedError, self.stopped)
        else:
            self._fail_readers(EngineUnavailableError, f"The request didn't finish in time. {self.refusal}")
        self._ended.set()

    def _watch(self, seconds: float) -> None:
        while not self._ended.wait(min(1, seconds / 4)):
            if (since := self._busy_since) is not None and time.monotonic() > since + seconds:
                logger.error("A step has taken over %g s, so the engine counts as stuck.", seconds)
                self._die(f"The engine is stuck: a step has taken over {seconds:g} s. Restart it.")
                self._inbox.put(None)
                self._ended.set()

    def _die(self, reason: str) -> None:
        with self._lock:
            self.stopped = reason
        self._answers.put(False)
        self._fail_readers(GenerationError, reason)

    def _fail_readers(self, kind: type[CosyserveError], reason: str) -> None:
        """One that has all of its audio never reads this far."""
        self._arriving.clear()
        for request in self._readers.copy():
            request.channel.put(kind(reason))
            if request.feed:
                request.feed.stop()

    def _take_commands(self, wait: bool) -> bool:
        """Runs those that have come; with `wait`, first waits for one or for a result. False when told to stop."""
        while wait and not self.loop.has_result:
            timeout = POLL_SECONDS if self.loop.in_flight else QUIET_SECONDS if self._chore else None
            try:
                command = self._inbox.get(timeout=timeout)
            except queue.Empty:
                if self.loop.in_flight:
                    continue
                break
            if command is None:
                return False
            command()
            break
        while not self._inbox.empty():
            if (command := self._inbox.get()) is None:
                return False
            command()
        return True
