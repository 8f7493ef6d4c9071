"""The thread that runs the loop, and the only door to it from other threads."""

import contextlib
import logging
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator

from cosyserve.engine.loop import Loop
from cosyserve.engine.request import Request
from cosyserve.engine.speech import Speech
from cosyserve.errors import CosyserveError, EngineClosedError, GenerationError

logger = logging.getLogger(__name__)

POLL_SECONDS = 1e-4  # while a GPU works, which of its two lanes ends first isn't known


class Worker:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._readers: set[Request] = set()
        self.stopped: str | None = None  # why it takes no more requests
        self._thread = threading.Thread(target=self._run, name="cosyserve-loop", daemon=True)
        self._thread.start()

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
                if self.stopped:
                    raise EngineClosedError(self.stopped)
                self._readers.add(request)
                self._inbox.put(lambda: self.loop.add(request))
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

    def close(self) -> None:
        self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        kind: type[CosyserveError] = EngineClosedError
        reason = "The engine is closed."
        try:
            busy = False
            while self._take_commands(wait=not busy):
                busy = self.loop.turn()
        except BaseException as error:
            logger.exception("The engine's loop has died.")
            kind, reason = (
                GenerationError,
                f"The engine's loop has died of {type(error).__name__}: {error}. Restart it.",
            )
        with self._lock:
            self.stopped = reason
        del self.loop  # and with it the weights and the caches
        for request in self._readers.copy():
            request.channel.put(kind(reason))
            if request.feed:
                request.feed.stop()

    def _take_commands(self, wait: bool) -> bool:
        """Runs those that have come; with `wait`, first waits for one or for a result. False when told to stop."""
        while wait and not self.loop.has_result:
            try:
                command = self._inbox.get(timeout=POLL_SECONDS if self.loop.in_flight else None)
            except queue.Empty:
                continue
            if command is None:
                return False
            command()
            break
        while not self._inbox.empty():
            if (command := self._inbox.get()) is None:
                return False
            command()
        return True
