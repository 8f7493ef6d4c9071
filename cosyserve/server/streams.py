"""A connection of a protocol that isn't HTTP. uvicorn counts it among its own, and so waits for it and ends it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from uvicorn.server import ServerState

MAX_LINE_BYTES = 64 << 10
LAST_WORDS_SECONDS = 1  # for a client that the server's end breaks off to read its answer

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class StreamConnection(asyncio.StreamReaderProtocol):
    def __init__(self, handler: Handler, state: ServerState, linger_seconds: float) -> None:
        """The server's end cancels `handler`. What it has written by then is still sent."""
        super().__init__(asyncio.StreamReader(MAX_LINE_BYTES), self._begin)
        self._handler, self._state, self._linger_seconds = handler, state, linger_seconds
        self._connections: set[Any] = state.connections  # typed for uvicorn's own classes
        self._ending = False

    def _begin(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.transport = writer.transport  # as uvicorn's own have it
        self._connections.add(self)
        self._serving = asyncio.create_task(self._serve(reader, writer))
        self._state.tasks.add(self._serving)
        self._serving.add_done_callback(self._state.tasks.discard)
        self._serving.add_done_callback(lambda _: writer.close())

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        super().connection_lost(exc)

    def shutdown(self) -> None:
        if not self._ending:
            self._ending = True
            self._serving.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._handler(reader, writer)
        # Closing on a client that is still sending would reset the connection, and destroy the last answer.
        with contextlib.suppress(OSError):  # a time-out is one too
            writer.write_eof()
            async with asyncio.timeout(LAST_WORDS_SECONDS if self._ending else self._linger_seconds):
                while await reader.read(MAX_LINE_BYTES):
                    await asyncio.sleep(0)
