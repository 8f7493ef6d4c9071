"""Accepting connections, up to a bound.

asyncio's own loop takes all that come, and once descriptors run out it logs thousands of tracebacks a second.
"""

import asyncio
import contextlib
import logging
import math
import os
import socket
import time
from collections.abc import Callable, Coroutine, Sized
from functools import partial

import uvicorn

from cosyserve.server.headers import TimedProtocol
from cosyserve.server.settings import ServerSettings
from cosyserve.server.web.errors import Refusal, raw_response

logger = logging.getLogger(__name__)

USUAL_BOUND = 10_000
MAX_LINGERING, LINGER_SECONDS = 32, 1  # refused connections that stay open so that their answer can be read
RETRY_SECONDS = 0.05
WARNING_SECONDS = 10  # between two lines of the log


def connection_bound(asked: int | None) -> int:
    """By default half of the process's descriptors, which leaves the rest to uploads, voices and the engine."""
    descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    safe = descriptors // 2 if descriptors > 0 else math.inf
    if asked and asked > safe:
        logger.warning("--max-connections is over half of the %d files that may be open. Raise ulimit -n.", descriptors)
    return asked or int(min(USUAL_BOUND, safe))


class BoundedServer(uvicorn.Server):
    """uvicorn, with an Acceptor in the place of asyncio's loop. To be run with its listeners."""

    def __init__(self, config: uvicorn.Config, settings: ServerSettings) -> None:
        super().__init__(config)
        self._bound, self._header_seconds = connection_bound(settings.max_connections), settings.header_timeout
        self._accepting: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        state = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        protocol = partial(TimedProtocol, self._header_seconds, **state)
        for listener in sockets or ():
            listener.setblocking(False)
            listener.listen(self.config.backlog)
            _spawn(self._accepting, Acceptor(self._bound, self.server_state.connections, protocol).run(listener))

    async def stop_listening(self, sockets: list[socket.socket] | None) -> None:
        for task in self._accepting:
            task.cancel()
        await asyncio.gather(*self._accepting, return_exceptions=True)
        for listener in sockets or ():
            listener.close()


class Acceptor:
    def __init__(self, bound: int, served: Sized, protocol: Callable[[], asyncio.Protocol]) -> None:
        """`served` holds the open connections, which `protocol` and its successors keep up to date."""
        self._bound, self._served, self._protocol = bound, served, protocol
        self._starting: set[asyncio.Task[None]] = set()
        self._lingering: set[asyncio.Task[None]] = set()
        self._spare: socket.socket | None = None  # a descriptor that is given up to answer with, when none is left
        self._warned = -math.inf

    async def run(self, listener: socket.socket) -> None:
        """Until it is cancelled."""
        self._hold_spare()
        try:
            while True:
                connection = await self._accept(listener)
                if not self._hold_spare():
                    await self._refuse(connection, "The server has run out of file descriptors.", "out_of_resources")
                elif not await self._has_room():
                    full = f"The server is at its limit of {self._bound:,} connections (--max-connections)."
                    await self._refuse(connection, full, "too_many_connections")
                else:
                    _spawn(self._starting, self._serve(connection))
        finally:
            self._drop_spare()

    async def _accept(self, listener: socket.socket) -> socket.socket:
        while True:
            try:
                return (await asyncio.get_running_loop().sock_accept(listener))[0]
            except ConnectionError:  # the client has left already
                await asyncio.sleep(0)
            except OSError as error:
                if not self._drop_spare():
                    self._warn(f"New connections have to wait: {error}.")
                    await asyncio.sleep(RETRY_SECONDS)

    async def _has_room(self) -> bool:
        if self._starting and len(self._served) + len(self._starting) >= self._bound:
            await asyncio.wait(self._starting)  # for a moment, one that starts is counted in both
        return len(self._served) < self._bound

    async def _serve(self, connection: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(self._protocol, connection)
        except OSError as error:
            connection.close()
            self._warn(f"A connection was dropped: {error}.")

    async def _refuse(self, connection: socket.socket, cause: str, code: str) -> None:
        self._warn(f"{cause} New connections get a 503.")
        answer = raw_response(Refusal(503, f"{cause} Try again shortly.", code, {"retry-after": "1"}))
        if len(self._lingering) < MAX_LINGERING:
            _spawn(self._lingering, _linger(connection, answer))
        else:
            with connection, contextlib.suppress(OSError):  # the client has left
                connection.send(answer)
        await asyncio.sleep(0)  # a flood must not hold up the streams

    def _hold_spare(self) -> bool:
        with contextlib.suppress(OSError):
            self._spare = self._spare or socket.socket()
        return self._spare is not None

    def _drop_spare(self) -> bool:
        spare, self._spare = self._spare, None
        if spare:
            spare.close()
        return spare is not None

    def _warn(self, message: str) -> None:
        if time.monotonic() > self._warned + WARNING_SECONDS:
            self._warned = time.monotonic()
            logger.warning("%s This is logged once in %d s at most.", message, WARNING_SECONDS)


def _spawn(tasks: set[asyncio.Task[None]], work: Coroutine[None, None, None]) -> None:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)


async def _linger(connection: socket.socket, answer: bytes) -> None:
    """Some clients fail on an answer that comes before they have asked, or on the reset that unread data causes."""
    read = partial(asyncio.get_running_loop().sock_recv, connection, 1 << 16)
    with connection, contextlib.suppress(OSError):  # a time-out is one too
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(read(), LINGER_SECONDS)
        connection.send(answer)
        connection.shutdown(socket.SHUT_WR)
        async with asyncio.timeout(LINGER_SECONDS):
            while await read():
                await asyncio.sleep(0)  # with data at hand, sock_recv lets no other task run
