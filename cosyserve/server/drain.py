"""Ending gently. uvicorn alone would cut every WebSocket at once, in mid-sentence."""

import asyncio
import contextlib
import logging
import socket
import time

import uvicorn
from starlette.types import Receive, Scope, Send

from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import EngineUnavailableError
from cosyserve.server.connections import BoundedServer
from cosyserve.server.settings import ServerSettings
from cosyserve.server.streams import LAST_WORDS_SECONDS, StreamConnection
from cosyserve.server.web.errors import error_response
from cosyserve.server.web.layers import record_of

logger = logging.getLogger(__name__)

QUIET_SECONDS = 0.3  # with nothing under way; a WebSocket's next turn begins sooner than this
CLOSING_SECONDS = 10  # at least, for connections to close in after a drain that ended in time


class DrainingServer(BoundedServer):
    def __init__(self, config: uvicorn.Config, engine: BaseEngine, settings: ServerSettings) -> None:
        super().__init__(config, settings)
        self._engine, self._seconds = engine, settings.drain_timeout
        self._scopes: dict[asyncio.Task[None], Scope] = {}  # of the requests and WebSockets under way
        self._app, config.app, config.interface = config.app, self._unless_ending, "asgi3"

    async def _unless_ending(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self.should_exit:  # on a connection that was kept alive
            app = error_response(EngineUnavailableError("The server is shutting down."))
        task = asyncio.current_task()
        assert task
        self._scopes[task] = scope
        try:
            with contextlib.suppress(asyncio.CancelledError):  # by the shutdown; uvicorn would log a traceback
                await app(scope, receive, send)  # type: ignore[operator, call-arg, arg-type, misc]
        finally:
            del self._scopes[task]

    def _under_way(self) -> int:
        """The engine knows of a WebSocket's or Wyoming's speech until it is made, and a transport until it is sent."""
        speaking = sum(stats.requests for stats in self._engine.stats())
        sending = sum(bool(one.transport.get_write_buffer_size()) for one in self.server_state.connections)
        return max(sum(scope["type"] == "http" for scope in self._scopes.values()), speaking, sending)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._acceptor.close()
        self._engine.winding_down = True
        if count := self._under_way():
            logger.info("Letting %d requests finish, for up to %g s.", count, self._seconds)
        began = busy = time.monotonic()
        while (count or self.server_state.tasks) and not self.force_exit and time.monotonic() < busy + QUIET_SECONDS:
            await asyncio.sleep(0.02)
            if count := self._under_way():
                busy = time.monotonic()
                if busy > began + self._seconds:
                    await self._break_off()
                    break
        else:  # a TLS transport doesn't count what it has passed on to the plain one below, but closing sends that
            self.config.timeout_graceful_shutdown = max(CLOSING_SECONDS, int(began + self._seconds - time.monotonic()))
        await super().shutdown(sockets)
        self._engine.winding_down = False  # it may outlive its server

    async def _break_off(self) -> None:
        """What has no answer yet gets a 503. An open WebSocket is left to uvicorn, which closes it with 1012."""
        logger.warning("Breaking off %d requests that didn't finish in time.", self._under_way())
        self.config.timeout_graceful_shutdown = 1  # at 0, uvicorn 0.35 logs an error though nothing is left
        for task, scope in self._scopes.items():
            if scope["type"] == "http" or record_of(scope).status is None:
                task.cancel()
        for connection in list[object](self.server_state.connections):
            if isinstance(connection, StreamConnection):
                connection.shutdown()
        await asyncio.sleep(LAST_WORDS_SECONDS)
