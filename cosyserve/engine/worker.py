"""The thread that runs the loop, the only door to it from other threads, and what it does while idle."""

import contextlib
import copy
import itertools
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable

from cosyserve.engine.delivery import ActiveRequest, AudioQueue
from cosyserve.engine.loop import Loop
from cosyserve.engine.rollout import ActiveRollout
from cosyserve.errors import (
    CosyserveError,
    EngineClosedError,
    EngineUnavailableError,
    GenerationError,
    InvalidRequestError,
)
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.request import Request
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech
from cosyserve.voices.library import MAX_LOADED

logger = logging.getLogger(__name__)

POLL_SECONDS = 1e-4  # while a GPU works, which of its two lanes ends first isn't known
DRAIN_POLL_SECONDS = 0.01
QUIET_SECONDS = 0.25  # between a request's work and a chore, since one request often follows another
MAX_WARM_VOICES = MAX_LOADED // 2  # at one go; more would push those in use out of the library's memory
JOIN_SECONDS = 30  # the garbage collector may close an engine on the very thread that enrols for its warmer


class Worker:
    def __init__(self, loop: Loop, step_timeout: float | None = None, version: str = "") -> None:
        self.loop, self.scheduler, self.version = loop, loop.scheduler, version  # the last is its weights'
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._requests: set[ActiveRequest] = set()  # those that have a reader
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

    def stats(self) -> Stats:
        """Its requests are those that have begun. The others hold tickets."""
        caches = {} if self._ended.is_set() else self.scheduler.cache_use()
        up, begun = not (self.stopped or self.refusal), sum(active.state.begun for active in self._requests.copy())
        return Stats(copy.deepcopy(self.scheduler.counters), up, begun, 0, caches)

    def count_awaiting_text(self) -> int:
        """Those that have begun, and so hold no ticket, but have spoken all the text that has come."""
        return sum(active.state.begun and active.state.awaiting_since is not None for active in self._requests.copy())

    def check_available(self) -> None:
        if self.stopped:
            raise EngineClosedError(self.stopped)
        if self.refusal:
            raise EngineUnavailableError(self.refusal)

    def stream(self, request: Request, on_begin: Callable[[], None] = lambda: None) -> Generator[Speech, None, None]:
        """Work starts at the first read, and stops when the generator is closed or dropped."""
        with self._submitted(request, on_begin) as audio:
            while (chunk := audio.get()).finish_reason is None:
                yield chunk
        yield chunk

    async def astream(self, request: Request, on_begin: Callable[[], None]) -> AsyncGenerator[Speech, None]:
        with self._submitted(request, on_begin) as audio:
            while (chunk := await audio.aget()).finish_reason is None:
                yield chunk
        yield chunk

    @contextlib.contextmanager
    def _submitted(self, request: Request, on_begin: Callable[[], None]) -> Generator[AudioQueue, None, None]:
        active = (ActiveRollout if request.rollout else ActiveRequest)(request, on_begin, self._inbox.put)
        try:
            with self._lock:
                self.check_available()
                self._requests.add(active)
                self._inbox.put(lambda: self.loop.add(active))
            if request.producer:
                request.producer.start(
                    lambda segment: self._inbox.put(lambda: self.loop.supply(active, segment)),
                    lambda error: self._inbox.put(lambda: self.loop.close(active, error)),
                )
            yield active.audio
        finally:  # with no lock: the garbage collector may close a generator on a thread that holds it
            self._requests.discard(active)
            self._inbox.put(lambda: self.loop.close(active))
            if request.producer:
                request.producer.stop()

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

    def command(self, action: Callable[[Loop], None]) -> None:
        """Returns once the loop's thread has done it, between two steps, or has ended."""
        done = threading.Event()
        self._inbox.put(lambda: action(self.loop))
        self._inbox.put(done.set)
        while not (self._ended.is_set() or done.wait(DRAIN_POLL_SECONDS)):
            pass

    def drain(self, reason: str, seconds: float, abort: bool = False) -> None:
        """Refuses new requests, gives those under way so long to finish, and ends. The engine lives on."""
        with self._lock:
            self.refusal = reason
        if abort:
            self.command(Loop.abort)
        deadline = time.monotonic() + seconds
        while not self._ended.is_set() and time.monotonic() < deadline:
            if all(active.over for active in self._requests.copy()):
                break
            time.sleep(DRAIN_POLL_SECONDS)
        self._end()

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
                if busy := self.loop.tick():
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
        """It counts its own looks, not the clock, so a stall of the whole process counts as one look."""
        pause, seen, looks = min(1, seconds / 4), None, 0
        while not self._ended.wait(pause):
            since = self._busy_since
            seen, looks = since, looks + 1 if since is not None and since == seen else 0
            if looks * pause >= seconds:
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
        """Queues an error for every reader. One that has all of its audio stops before it."""
        for active in self._requests.copy():
            active.audio.put(kind(reason))
            if active.request.producer:
                active.request.producer.stop()

    def _take_commands(self, wait: bool) -> bool:
        """Runs those that have come; with `wait`, first waits for one or for a result. False when told to stop."""
        while not self._inbox.empty() or (wait and not self.loop.has_result):
            timeout = POLL_SECONDS if self.loop.in_flight else QUIET_SECONDS if self._chore else None
            try:
                command = self._inbox.get(timeout=timeout)
            except queue.Empty:
                wait = self.loop.in_flight
                continue
            if command is None:
                return False
            command()
            wait = False
        return True


class PromptWarmer:
    """Solves voices' flow prompts ahead of their first request. Its thread lives only while it has voices to solve."""

    def __init__(self) -> None:
        self._lists: deque[tuple[Worker, Frontend, Iterable[str]]] = deque()
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, worker: Worker, frontend: Frontend, names: Iterable[str]) -> None:
        """They are read on another thread, and solved in order until one has no room or the worker ends."""
        with self._lock:
            self._lists.append((worker, frontend, names))
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="cosyserve-warmer", daemon=True)
                self._thread.start()

    def join(self) -> None:
        """Once the worker has ended, this takes no longer than the clip that is being enrolled."""
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(JOIN_SECONDS)

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._lists:
                    self._thread = None
                    return
                worker, frontend, names = self._lists.popleft()
            try:
                for name in itertools.islice(names, MAX_WARM_VOICES):
                    if not self._solve(worker, frontend, name):
                        break
            except Exception as error:
                logger.warning("Voices can't be prepared ahead, so each is at its first request: %s", error)

    def _solve(self, worker: Worker, frontend: Frontend, name: str) -> bool:
        """Whether to go on with the next."""
        if not worker.when_idle(lambda _: True):  # loading it may mean enrolling it
            return False
        try:
            voice = frontend.voices.find(name)
        except InvalidRequestError as error:
            if name not in self._warned:
                self._warned.add(name)
                logger.warning("A voice can't be prepared ahead: %s", error)
            return True
        if voice is None:
            return True
        prompt = frontend.flow_prompt(voice)
        if not worker.when_idle(lambda loop: loop.reserve_prompt(prompt)):
            return False
        while worker.when_idle(lambda loop: loop.solve_prompt(prompt)):
            pass
        return True
