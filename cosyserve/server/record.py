"""A request's id, and its one line in the log. The line holds no query, header or body, so no text and no key."""

import logging
import secrets
import time
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cosyserve.server.errors import error_response
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)

_KEY = "cosyserve.record"
_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")
_BODIES = ("http.response.body", "websocket.http.response.body")


@dataclass
class Record:
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(12)}")
    began: float = field(default_factory=time.perf_counter)
    status: int | None = None
    outcome: Literal["complete", "hung_up", "stalled", "idle", "failed"] | None = None
    first_audio: float | None = None  # seconds after `began`
    audio_seconds: float = 0

    def count(self, chunk: Speech) -> None:
        if self.first_audio is None:
            self.first_audio = time.perf_counter() - self.began
        self.audio_seconds += len(chunk.samples) / chunk.sample_rate


def record_of(scope: Scope) -> Record:
    return scope[_KEY]


class Recorder:
    """The outermost layer, so that every answer has an id, and that to an unexpected error too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        scope[_KEY] = record = Record()

        async def noting(message: Message) -> None:
            if message["type"] in _STARTS:
                record.status = message.get("status", 101)
                message = {**message, "headers": [*message.get("headers", ()), (b"x-request-id", record.id.encode())]}
            await send(message)
            if message["type"] in _BODIES and not message.get("more_body"):
                record.outcome = record.outcome or "complete"

        try:
            await self._app(scope, receive, noting)
        except Exception as error:
            record.outcome = "failed"
            logger.exception("Request %s failed.", record.id)
            if record.status is None:
                await error_response(error)(scope, receive, noting)
        finally:
            logger.info("%s", _line(scope, record))
        return None


def _line(scope: Scope, record: Record) -> str:
    client = quote(scope["client"][0], ":") if scope.get("client") else "-"
    path = quote(scope["path"][:100], errors="replace")
    line = f"{scope.get('method', 'WebSocket')} {path} {record.status or '-'} id={record.id} client={client}"
    line += f" seconds={time.perf_counter() - record.began:.3f}"
    if record.first_audio is not None:
        line += f" first_audio={record.first_audio:.3f} audio_seconds={record.audio_seconds:.2f}"
    return f"{line} outcome={record.outcome or 'hung_up'}"
