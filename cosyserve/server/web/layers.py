"""What stands around every route: the log, the checks of who may ask, and the limits. `app.py` has their order."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from fastapi import params
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cosyserve.errors import CosyserveError, EngineUnavailableError
from cosyserve.server import limits
from cosyserve.server.access import check_key
from cosyserve.server.record import Record, recorded
from cosyserve.server.settings import ServerSettings
from cosyserve.server.web.errors import Refusal, as_resource_error, error_response

logger = logging.getLogger(__name__)

# What GET may fetch with no key. Everything else needs one, so a new route is closed until it is named here.
OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
OPEN_FOLDER = "/static/"
LISTINGS = ("/v1/audio/voices", "/v1/audio/models")  # Open WebUI sends no key to these
LINGER_SECONDS, LINGER_SILENCE_SECONDS = 30, 2

_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")
_BODIES = ("http.response.body", "websocket.http.response.body")


def record_of(scope: Scope) -> Record:
    return scope["cosyserve.record"]


def _ends_answer(message: Message) -> bool:
    return message["type"] in _BODIES and not message.get("more_body")


def when_answered(send: Send, release: Callable[[], None]) -> Send:
    """A route tidies up after its answer, by which time the client's next request may need what this one held."""

    async def sending(message: Message) -> None:
        await send(message)
        if _ends_answer(message):
            release()

    return sending


class Recorder:
    """The outermost layer, so that every answer has an id, and that to an unexpected error too."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def noting(message: Message) -> None:
            if message["type"] in _STARTS:
                record.status = message.get("status", 101)
                message = {**message, "headers": [*message.get("headers", ()), (b"x-request-id", record.id.encode())]}
            try:
                await limits.unless_stalled(send(message), self._settings.stall_timeout)
            except OSError:  # ASGI's word for a closed connection
                raise limits.HungUpError from None
            if _ends_answer(message):
                record.outcome = record.outcome or "complete"
            elif message["type"] == "websocket.accept":
                # uvicorn drops this message if the connection is closing, and would call the next one out of order.
                await asyncio.sleep(0)  # by now it knows that the client has gone, and says so instead

        client = scope["client"][0] if scope.get("client") else None
        with recorded(scope.get("method", "WebSocket"), scope["path"], client) as record:
            scope["cosyserve.record"] = record
            try:
                await self._app(scope, receive, noting)
            except* (limits.HungUpError, limits.StalledError):
                raise
            except* Exception as errors:
                record.outcome = "failed"
                logger.exception("Request %s failed.", record.id)
                if record.status is None:
                    await error_response(errors.exceptions[0])(scope, receive, noting)


class Linger:
    """Lets a client that is refused in mid-upload read its answer, which closing on unread data would destroy.

    uvicorn itself throws the rest of a body away, but not where the client asked it to close the connection.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        closes = scope.get("http_version") == "1.0" or "close" in Headers(scope=scope).get("connection", "").lower()
        if scope["type"] != "http" or not closes:
            return await self._app(scope, receive, send)
        unread, held_open = True, False

        async def reading() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            nonlocal held_open
            refused = (record_of(scope).status or 0) >= 400 and not record_of(scope).outcome  # and has not stalled
            held_open = unread and refused and _ends_answer(message)
            await send({**message, "more_body": True} if held_open else message)

        await self._app(scope, reading, sending)
        if held_open:
            record_of(scope).outcome = "complete"
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    while unread:
                        await asyncio.wait_for(reading(), LINGER_SILENCE_SECONDS)
            await send({"type": "http.response.body"})
        return None


class Unavailable:
    """Answers 503, with no traceback, where the machine fails a request or the server's end breaks it off."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def answer(error: Exception) -> None:
            if (record := record_of(scope)).status is None:
                await error_response(error)(scope, receive, send)
            elif not record.outcome:
                record.outcome = "failed"
                logger.error("Breaking off %s in mid-stream: %s", record.id, error)

        try:
            await self._app(scope, receive, send)
        except* asyncio.CancelledError:  # only the server's end cancels a request's own task
            await answer(EngineUnavailableError("The server is shutting down, and this request didn't finish in time."))
        except* Exception as errors:
            if not as_resource_error(errors.exceptions[0]):
                raise
            await answer(errors.exceptions[0])


class Check:
    """Answers with the error that `check` raises, which decides from the headers, before any of the body is read."""

    def __init__(self, app: ASGIApp, check: Callable[[HTTPConnection], None]) -> None:
        self._app, self._check = app, check

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            self._check(HTTPConnection(scope))
        except CosyserveError as error:
            app = error_response(error)
        await app(scope, receive, send)


def authorization(connection: HTTPConnection, scheme: str) -> str:
    given, _, key = connection.headers.get("authorization", "").partition(" ")
    return key.strip() if given.lower() == scheme else ""


def key_due(connection: HTTPConnection) -> bool:
    return "cosyserve.key_due" in connection.scope


def key_check(
    settings: ServerSettings,
    admin_routes: Sequence[BaseRoute],
    finders: Sequence[Callable[[HTTPConnection], str]],
    late_key_routes: Sequence[BaseRoute],
) -> Callable[[HTTPConnection], None]:
    """A key may be sent as a bearer token or in any protocol's own way, to any route.

    A handshake with no key gets through to `late_key_routes`, which must then take one from a message: see `key_due`.
    """
    open_paths = OPEN_PATHS if settings.private_listings else OPEN_PATHS + LISTINGS

    def check(connection: HTTPConnection) -> None:
        scope, path = connection.scope, connection.scope["path"]
        if scope.get("method") in ("GET", "HEAD") and (path in open_paths or path.startswith(OPEN_FOLDER)):
            return
        given = authorization(connection, "bearer") or next(filter(None, (find(connection) for find in finders)), "")
        if settings.api_key and not given and any(route.matches(scope)[0] == Match.FULL for route in late_key_routes):
            scope["cosyserve.key_due"] = True
            return
        check_key(settings, given, any(route.matches(scope)[0] != Match.NONE for route in admin_routes))

    return check


def _takes_a_file(route: BaseRoute) -> bool:
    body = route.body_field if isinstance(route, APIRoute) else None
    return body is not None and isinstance(body.field_info, params.File)


class BodyLimit:
    """Refuses a body that is too large, alone or beside the others, and one that stops coming or only trickles."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, routes: Sequence[BaseRoute]) -> None:
        """Of `routes`, those that take a file get the limit for uploads."""
        self._app, self._seconds, self._uploads = app, settings.stall_timeout, limits.Uploads()
        self._file_routes = list(filter(_takes_a_file, routes))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, record = Headers(scope=scope), record_of(scope)
        multipart = headers.get("content-type", "").lower().startswith("multipart/form-data")
        upload = multipart and any(route.matches(scope)[0] == Match.FULL for route in self._file_routes)
        limit = limits.MAX_UPLOAD_BYTES if upload else limits.MAX_BODY_BYTES
        size, marks, more = 0, 0, True

        async def counted() -> Message:
            nonlocal size, marks, more
            behind = time.perf_counter() - record.began - size / limits.MIN_BODY_BYTES_PER_SECOND
            try:
                async with asyncio.timeout(self._seconds - max(0, behind) if more else None):
                    message = await receive()
            except TimeoutError:
                record.outcome = "stalled"
                complaint = f"The body stopped coming, or came too slowly, for {self._seconds:g} s."
                raise Refusal(408, complaint, "body_timeout", {"connection": "close"}) from None
            size, more = size + len(message.get("body", b"")), message.get("more_body", False)
            self._make_room(record, size, limit)
            if not multipart and (marks := marks + limits.json_marks(message.get("body", b""))) > limits.MAX_JSON_MARKS:
                complaint = f"The body is over the limit of {limits.MAX_JSON_MARKS:,} commas and opening brackets."
                raise Refusal(413, complaint, "body_too_large")
            return message

        try:
            self._make_room(record, int(headers.get("content-length", 0)), limit)
        except Refusal as refusal:
            return await error_response(refusal)(scope, receive, send)
        release = partial(self._uploads.release, record.id)
        try:
            return await self._app(scope, counted, when_answered(send, release))
        finally:
            release()

    def _make_room(self, record: Record, size: int, limit: int) -> None:
        if size > limit:
            raise Refusal(413, f"The body is over the limit of {limit >> 20} MiB.", "body_too_large")
        if not self._uploads.hold(record.id, size):
            complaint = f"The uploads under way fill their {limits.MAX_HELD_BYTES >> 20} MiB. Try again shortly."
            raise Refusal(429, complaint, "overloaded", {"retry-after": "1"})
