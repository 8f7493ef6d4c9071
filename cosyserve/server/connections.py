"""Accepting connections, up to a bound.

asyncio's own loop takes all that come, and once descriptors run out it logs thousands of tracebacks a second.
"""

import asyncio
import contextlib
import logging
import math
import os
import socket
import ssl
import time
from collections.abc import Callable, Coroutine, Sized
from dataclasses import dataclass
from functools import partial
from typing import cast

import uvicorn

from cosyserve.server.headers import TimedProtocol
from cosyserve.server.settings import ServerSettings
from cosyserve.server.tls import TlsTransport, tls_context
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


@dataclass(frozen=True)
class Port:
    listener: socket.socket
    protocol: Callable[[], asyncio.Protocol]
    refusal: Callable[[Refusal], bytes]  # in the protocol's own words
    tls: ssl.SSLContext | None = None


class BoundedServer(uvicorn.Server):
    """uvicorn, with an Acceptor in the place of asyncio's loop. To be run with its listeners."""

    def __init__(self, config: uvicorn.Config, settings: ServerSettings) -> None:
        super().__init__(config)
        self._header_seconds, self._tls = settings.header_timeout, tls_context(settings)
        self.other_ports: list[Port] = []  # for protocols that aren't HTTP
        bound = connection_bound(settings.max_connections)
        self._acceptor = Acceptor(bound, self.server_state.connections, settings.header_timeout)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        state = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        protocol = partial(TimedProtocol, self._header_seconds, **state)
        for port in [
            Port(listener, protocol, raw_response, self._tls) for listener in sockets or ()
        ] + self.other_ports:
            self._acceptor.open(port, self.config.backlog)


class Acceptor:
    """One bound for all of its ports."""

    def __init__(self, bound: int, served: Sized, handshake_seconds: float) -> None:
        """`served` holds the open connections, which the ports' protocols and their successors keep up to date."""
        self._bound, self._served, self._handshake_seconds = bound, served, handshake_seconds
        self._accepting: set[asyncio.Task[None]] = set()
        self._starting: dict[socket.socket, asyncio.Task[None]] = {}  # not yet in `served`, as in a TLS handshake
        self._lingering: set[asyncio.Task[None]] = set()
        self._spare: socket.socket | None = None  # a descriptor that is given up to answer with, when none is left
        self._warned: dict[str, float] = {}

    def open(self, port: Port, backlog: int) -> None:
        port.listener.setblocking(False)
        port.listener.listen(backlog)
        self._hold_spare()
        _spawn(self._accepting, self._run(port))

    async def close(self) -> None:
        """Closes the listeners, and the connections that are not served yet."""
        for tasks in (self._accepting, self._starting.values()):
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self._drop_spare()

    async def _run(self, port: Port) -> None:
        with port.listener:
            while True:
                connection = await self._accept(port.listener)
                if not self._hold_spare():
                    self._refuse(port, connection, "The server has run out of file descriptors.", "out_of_resources")
                elif len(self._served) + len(self._starting) >= self._bound:
                    full = f"The server is at its limit of {self._bound:,} connections (--max-connections)."
                    self._refuse(port, connection, full, "too_many_connections")
                else:
                    self._starting[connection] = asyncio.create_task(self._serve(port, connection))
                    continue
                await asyncio.sleep(0)  # a flood must not hold up the streams

    async def _accept(self, listener: socket.socket) -> socket.socket:
        while True:
            try:
                return (await asyncio.get_running_loop().sock_accept(listener))[0]
            except ConnectionError:  # the client has left already
                await asyncio.sleep(0)
            except OSError as error:
                if not self._drop_spare():
                    self._warn("waiting", f"New connections have to wait: {error}.")
                    await asyncio.sleep(RETRY_SECONDS)

    async def _serve(self, port: Port, connection: socket.socket) -> None:
        def hand_over(transport: asyncio.Transport) -> None:
            self._starting.pop(connection, None)
            transport.set_protocol(protocol := port.protocol())
            protocol.connection_made(
                cast(asyncio.Transport, TlsTransport(transport, connection)) if port.tls else transport
            )

        try:
            await _connect(connection, _Opening(hand_over), port.tls, self._handshake_seconds)
        except (ConnectionResetError, BrokenPipeError):  # the client has left, as a load balancer's probe does
            pass
        except ssl.SSLError as error:
            cause = (
                "it was plain HTTP, and this port takes https://" if error.reason == "HTTP_REQUEST" else error.reason
            )
            self._warn("handshake", f"A TLS handshake failed: {cause}.")
        except OSError as error:
            self._warn("dropped", f"A connection was dropped: {error}.")
        finally:
            self._starting.pop(connection, None)

    def _refuse(self, port: Port, connection: socket.socket, cause: str, code: str) -> None:
        self._warn("refused", f"{cause} New connections get a 503.")
        answer = port.refusal(Refusal(503, f"{cause} Try again shortly.", code, {"retry-after": "1"}))
        if len(self._lingering) < MAX_LINGERING:
            _spawn(self._lingering, _linger(connection, answer, port.tls))
        elif port.tls:  # nothing can be said without a handshake
            connection.close()
        else:
            with connection, contextlib.suppress(OSError):  # the client has left
                connection.send(answer)

    def _hold_spare(self) -> bool:
        with contextlib.suppress(OSError):
            self._spare = self._spare or socket.socket()
        return self._spare is not None

    def _drop_spare(self) -> bool:
        spare, self._spare = self._spare, None
        if spare:
            spare.close()
        return spare is not None

    def _warn(self, kind: str, message: str) -> None:
        if time.monotonic() > self._warned.get(kind, -math.inf) + WARNING_SECONDS:
            self._warned[kind] = time.monotonic()
            logger.warning("%s This is logged once in %d s at most.", message, WARNING_SECONDS)


class _Opening(asyncio.Protocol):
    """Stands in for a connection's protocol until it is open, which under TLS may be never."""

    def __init__(self, opened: Callable[[asyncio.Transport], None]) -> None:
        self._opened = opened

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._opened(cast(asyncio.Transport, transport))


def _spawn(tasks: set[asyncio.Task[None]], work: Coroutine[None, None, None]) -> None:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)


async def _connect(
    connection: socket.socket, protocol: asyncio.Protocol, tls: ssl.SSLContext | None, handshake_seconds: float
) -> asyncio.Transport:
    connect, seconds = asyncio.get_running_loop().connect_accepted_socket, handshake_seconds if tls else None
    try:
        return (await connect(lambda: protocol, connection, ssl=tls, ssl_handshake_timeout=seconds))[0]
    except OSError:
        connection.close()
        raise


async def _linger(connection: socket.socket, answer: bytes, tls: ssl.SSLContext | None) -> None:
    """Some clients fail on an answer that comes before they have asked, or on the reset that unread data causes."""
    reader = asyncio.StreamReader()
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # a time-out is an OSError too
        transport = await _connect(connection, asyncio.StreamReaderProtocol(reader), tls, LINGER_SECONDS)
        stack.callback(transport.abort)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reader.read(1), LINGER_SECONDS)
        transport.write(answer)
        if transport.can_write_eof():
            transport.write_eof()
        async with asyncio.timeout(LINGER_SECONDS):
            while await reader.read(1 << 20):
                pass
