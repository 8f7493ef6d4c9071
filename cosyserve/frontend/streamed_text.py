"""Text that is still being written, from a user's iterator, sync or async, as one blocking iterator."""

import asyncio
import contextlib
import logging
import queue
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator

from cosyserve.frontend.options import check_string
from cosyserve.text import MAX_CHARACTERS

logger = logging.getLogger(__name__)

SLICE = 256  # characters; a large fragment is worked through only as it is needed
CANCEL_SECONDS = 1.0  # that an async iterator gets for its clean-up, before the stream closes without it


class StreamedText:
    def __init__(self, source: Iterable[str] | AsyncIterable[str]) -> None:
        self._source, self._stopped = source, False
        self._pumped: Iterator[str] | None = None
        self._arrived: queue.SimpleQueue[tuple[str] | BaseException] = queue.SimpleQueue()

    def __iter__(self) -> Iterator[str]:
        source = self._source
        for fragment in self._pumped or (_on_own_loop(source) if isinstance(source, AsyncIterable) else source):
            check_string(fragment, "text", MAX_CHARACTERS, "A fragment of the text")
            for start in range(0, len(fragment), SLICE):
                yield fragment[start : start + SLICE]
            if self._stopped:
                return

    def stop(self) -> None:
        self._stopped = True
        self._arrived.put(StopAsyncIteration())

    def warn_if_blocking_its_loop(self) -> None:
        """For a sync reader, on whose thread an event loop can't run while it waits."""
        if isinstance(self._source, AsyncIterable):
            with contextlib.suppress(RuntimeError):
                asyncio.get_running_loop()
                logger.warning(
                    "stream() runs an async iterator on a new event loop. If it needs this one, use astream()."
                )

    @contextlib.asynccontextmanager
    async def on_this_event_loop(self) -> AsyncGenerator[None, None]:
        """While it lasts, an async source is read here, and in one task, which its cancel scopes may count on."""
        if not isinstance(self._source, AsyncIterable):
            yield
            return
        wanted = asyncio.Event()
        task = asyncio.create_task(self._pump(aiter(self._source), wanted))
        self._pumped = self._ask(asyncio.get_running_loop(), wanted)
        try:
            yield
        finally:
            self.stop()
            task.cancel()
            await asyncio.wait([task], timeout=CANCEL_SECONDS)

    async def _pump(self, source: AsyncIterator[str], wanted: asyncio.Event) -> None:
        try:
            while not self._stopped:
                await wanted.wait()
                wanted.clear()
                self._arrived.put((await anext(source),))
        except BaseException as error:  # also its end
            self._arrived.put(error)

    def _ask(self, loop: asyncio.AbstractEventLoop, wanted: asyncio.Event) -> Iterator[str]:
        while True:
            loop.call_soon_threadsafe(wanted.set)
            if isinstance(item := self._arrived.get(), StopAsyncIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item[0]


def _on_own_loop(source: AsyncIterable[str]) -> Iterator[str]:
    async def step(iterator: AsyncIterator[str]) -> str:
        return await anext(iterator)

    with asyncio.Runner() as runner, contextlib.suppress(StopAsyncIteration):
        iterator = aiter(source)
        while True:
            yield runner.run(step(iterator))
