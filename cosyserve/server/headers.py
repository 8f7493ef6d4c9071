"""A time limit on a request's headers. uvicorn has none: its keep-alive timer stops at a request's first byte."""

from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from cosyserve.server.web.errors import Refusal, raw_response


class TimedProtocol(H11Protocol):
    """Closes a connection that has had no request under way for `seconds`, whatever trickles in meanwhile."""

    def __init__(self, seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._seconds = seconds
        self._timer = self.loop.call_later(seconds, self._expire)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        if not self.transport.is_closing():
            self._timer = self.loop.call_later(self._seconds, self._expire)
        super().on_response_complete()  # which may begin the next request

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._timer.cancel()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _expire(self) -> None:
        if (self.cycle and not self.cycle.response_complete) or not self.transport or self.transport.is_closing():
            return
        if self.conn.their_state is h11.IDLE and self.conn.trailing_data[0]:  # it has begun a request
            complaint = f"The request's headers didn't arrive within {self._seconds:g} s."
            self.transport.write(raw_response(Refusal(408, complaint, "header_timeout")))
        self.transport.close()
