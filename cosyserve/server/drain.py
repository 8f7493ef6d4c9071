"""Ending gently. uvicorn alone would cut every WebSocket at once, in mid-sentence."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable

import uvicorn
from starlette.types import Receive, Scope, Send

from cosyserve.errors import EngineUnavailableError
from cosyserve.server.web.errors import error_response

logger = logging.getLogger(__name__)

QUIET_SECONDS = 0.3  # with nothing under way; a WebSocket's next turn begins sooner than this


class DrainingServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, speaking: Callable[[], int], seconds: float) -> None:
        super().__init__(config)
        self._speaking, self._seconds, self._responses = speaking, seconds, 0
        self._app, config.app, config.interface = config.app, self._unless_ending, "asgi3"

    async def _unless_ending(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self.should_exit:  # on a connection that was kept alive
            app = error_response(EngineUnavailableError("The server is shutting down."))
        self._responses += scope["type"] == "http"
        try:
            await app(scope, receive, send)  # type: ignore[operator, call-arg, arg-type, misc]
        finally:
            self._responses -= scope["type"] == "http"

    def _under_way(self) -> int:
        """The engine knows of a WebSocket's turn, but not of an admin call or of audio that is still being sent."""
        return max(self._responses, self._speaking())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        if count := self._under_way():
            logger.info("Letting %d requests finish, for up to %g s.", count, self._seconds)
        began = busy = time.monotonic()
        while self.server_state.tasks and not self.force_exit and time.monotonic() < busy + QUIET_SECONDS:
            await asyncio.sleep(0.02)
            if self._under_way():
                busy = time.monotonic()
                if busy > began + self._seconds:
                    logger.warning("Breaking off %d requests that didn't finish in time.", self._under_way())
                    self.config.timeout_graceful_shutdown = 0
                    break
        await super().shutdown(sockets)
