"""Errors as HTTP answers, in OpenAI's shape, and as a WebSocket's close."""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus

import fastapi
from fastapi import WebSocket, status
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from cosyserve import errors
from cosyserve.blame import ResourceError, system_fault
from cosyserve.server.access import ForeignOriginError, WrongKeyError

logger = logging.getLogger(__name__)

NO_RETRY = {"x-should-retry": "false"}  # OpenAI's SDKs retry every 409 and 5xx unless they are told not to


class Problem(BaseModel):
    message: str = Field(description="The cause and, where there is one, the remedy.")
    type: str = Field(examples=["invalid_request_error", "server_error"])
    param: str | None = Field(description="The field at fault.")
    code: str | None


class ErrorBody(BaseModel):
    error: Problem


@dataclass(frozen=True)
class Answer:
    status: int
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


_ANSWERS: dict[type, Answer] = {  # an error takes that of its nearest class
    errors.InvalidRequestError: Answer(400),
    errors.VoiceNotFoundError: Answer(400, "voice_not_found"),
    errors.VoiceExistsError: Answer(409, "voice_exists", NO_RETRY),
    errors.GenerationError: Answer(500),
    errors.InvalidLogitsError: Answer(500, "invalid_logits"),
    errors.InvalidAudioError: Answer(500, "invalid_audio"),
    errors.CapacityError: Answer(500, "capacity_exceeded", NO_RETRY),
    errors.EngineClosedError: Answer(503, "engine_closed", {"retry-after": "1"}),
    errors.EngineUnavailableError: Answer(503, "engine_unavailable", {"retry-after": "5"}),
    ResourceError: Answer(503, "out_of_resources", {"retry-after": "1"}),
    errors.OverloadedError: Answer(429, "overloaded"),
    errors.WeightsMismatchError: Answer(400, "weights_differ"),
    WrongKeyError: Answer(401, "invalid_api_key", {"www-authenticate": "Bearer"}),
    ForeignOriginError: Answer(403, "origin_not_allowed"),
    Exception: Answer(500, None, NO_RETRY),
}
_CLOSE_CODES = {  # by HTTP status
    200: status.WS_1000_NORMAL_CLOSURE,
    400: status.WS_1008_POLICY_VIOLATION,
    401: status.WS_1008_POLICY_VIOLATION,
    429: status.WS_1013_TRY_AGAIN_LATER,
    503: status.WS_1013_TRY_AGAIN_LATER,
}


class Refusal(HTTPException):
    """The server's own errors. FastAPI lets only this kind through while it reads a body."""

    def __init__(
        self, status: int, message: str, code: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code


@contextlib.contextmanager
def or_404() -> Iterator[None]:
    """For a voice that is named in the path."""
    try:
        yield
    except errors.VoiceNotFoundError as error:
        raise Refusal(404, str(error), "voice_not_found") from error


def as_resource_error(error: Exception) -> ResourceError | None:
    """If it is the machine that failed, whatever the error calls itself."""
    if isinstance(error, ResourceError):
        return error
    # FastAPI makes a 400 of whatever goes wrong while it reads a body, or writes an upload to a temporary file.
    cause = error.__cause__ if type(error) in (HTTPException, fastapi.HTTPException) else None
    if fault := system_fault(error) or (cause if isinstance(cause, OSError) else None):
        return ResourceError(f"The server can't read or write a file: {fault.strerror}. Try again shortly.")
    if isinstance(cause or error, MemoryError):
        return ResourceError("The server is out of memory. Try again shortly.")
    return None


def describe(error: Exception, fields: Mapping[str, str] | None = None) -> tuple[Answer, Problem]:
    """`fields` gives a route's own names for the engine's arguments."""
    error = as_resource_error(error) or error
    answer = next(_ANSWERS[kind] for kind in type(error).__mro__ if kind in _ANSWERS)
    # Only ours are written out: a validation error's words would hold the whole body, several times over.
    message, param = str(error) if isinstance(error, errors.CosyserveError) else "", None
    if isinstance(error, errors.InvalidRequestError):
        param = (fields or {}).get(error.param or "", error.param)
    elif isinstance(error, errors.OverloadedError):
        answer = replace(answer, headers={"retry-after": str(max(1, math.ceil(error.retry_after)))})
    elif isinstance(error, RequestValidationError):
        answer, first = Answer(400), error.errors()[0]
        param = next((part for part in first["loc"][1:2] if isinstance(part, str)), None)
        whole = "The body must be a JSON object, sent with Content-Type: application/json"
        message = f"{param or whole}: {first['msg']}."
    elif isinstance(error, HTTPException):
        code = error.code if isinstance(error, Refusal) else None
        answer, message = Answer(error.status_code, code, error.headers or {}), error.detail
    elif not isinstance(error, errors.CosyserveError):
        message = f"The server failed with {type(error).__name__}. Its log has more, under this request's id."
    kind = "rate_limit_error" if answer.status == 429 else "invalid_request_error"
    kind = "server_error" if answer.status >= 500 else kind
    return answer, Problem(message=message.encode(errors="replace").decode(), type=kind, param=param, code=answer.code)


def error_response(error: Exception, fields: Mapping[str, str] | None = None) -> JSONResponse:
    if fault := as_resource_error(error):  # the operator has to know, and needs no traceback
        logger.warning("%s", error if isinstance(error, errors.CosyserveError | OSError) else fault)
    answer, problem = describe(error, fields)
    return JSONResponse(ErrorBody(error=problem).model_dump(), answer.status, answer.headers)


def raw_response(refusal: Refusal) -> bytes:
    """For a connection that has made no request, and is about to be closed."""
    response = error_response(refusal)
    lines = [f"HTTP/1.1 {refusal.status_code} {HTTPStatus(refusal.status_code).phrase}", "connection: close"]
    lines += [f"{name}: {value}" for name, value in response.headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + response.body


async def handle_error(_connection: HTTPConnection, error: Exception) -> JSONResponse:
    return error_response(error)


async def close_with(socket: WebSocket, reason: str, error: Exception | None) -> None:
    code = _CLOSE_CODES.get(describe(error)[0].status if error else 200, status.WS_1011_INTERNAL_ERROR)
    await socket.close(code, reason.encode(errors="replace")[:123].decode(errors="ignore"))  # all that a frame holds
