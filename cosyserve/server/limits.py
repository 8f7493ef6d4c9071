"""Bounds on what a client sends, and on how long it may keep the server waiting."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cosyserve.server.errors import Refusal, error_response
from cosyserve.server.record import record_of

MAX_BODY_BYTES = 16 << 20  # held in memory: 30 s of 48 kHz stereo floats, in base64
MAX_UPLOAD_BYTES = 128 << 20  # multipart, which goes to disk as it arrives: ten minutes of 48 kHz stereo WAV


class BodyLimit:
    """Refuses a body that is too large before it is all in memory, and one that stops coming."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        upload = headers.get("content-type", "").lower().startswith("multipart/form-data")
        limit = MAX_UPLOAD_BYTES if upload else MAX_BODY_BYTES
        too_large = Refusal(413, f"The body is over the limit of {limit >> 20} MiB.", "body_too_large")
        if int(headers.get("content-length", 0)) > limit:
            return await error_response(too_large)(scope, receive, send)
        size, more = 0, True

        async def counted() -> Message:
            nonlocal size, more
            try:
                async with asyncio.timeout(self._seconds if more else None):
                    message = await receive()
            except TimeoutError:
                record_of(scope).outcome = "stalled"
                complaint = f"No more of the body came for {self._seconds:g} s."
                raise Refusal(408, complaint, "body_timeout", {"connection": "close"}) from None
            size, more = size + len(message.get("body", b"")), message.get("more_body", False)
            if size > limit:
                raise too_large
            return message

        return await self._app(scope, counted, send)


class ReaderLimit:
    """Cancels a request or a WebSocket whose client has stopped reading. Until then the engine only waits for it."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = asyncio.timeout(None)

        def give_up() -> None:
            if not limit.expired():
                limit.reschedule(0)

        async def watched(message: Message) -> None:
            timer = asyncio.get_running_loop().call_later(self._seconds, give_up)
            try:
                await send(message)
            finally:
                timer.cancel()

        try:
            async with limit:
                await self._app(scope, receive, watched)
        except TimeoutError:
            if not limit.expired():
                raise
            record_of(scope).outcome = "stalled"
