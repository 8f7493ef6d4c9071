"""A streamed response that tells the truth: an error status before any audio, a broken connection after."""

import asyncio
import base64
import contextlib
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anyio import to_thread
from fastapi import Response
from starlette.types import Receive, Scope, Send

from cosyserve.audio.encode import ENCODERS, Encoder
from cosyserve.audio.shape import checked_rate
from cosyserve.errors import CosyserveError
from cosyserve.server.backend import Chunks
from cosyserve.server.errors import describe, error_response
from cosyserve.server.record import record_of
from cosyserve.server.tasks import first_of
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)

QUICK_FORMATS = ("pcm", "wav")  # a cast, which takes less time than the hand-over to a thread
LEAD_SECONDS = 0.2  # enough for every codec to give its first frames


async def _led(chunks: Chunks, encoder: Encoder) -> Chunks:
    """With the first chunk in two, so that its start is on its way while the rest is encoded."""
    async with contextlib.aclosing(chunks):
        ready = asyncio.get_running_loop().run_in_executor(None, encoder.prepare)  # while the engine works
        first = await anext(chunks)
        await ready
        lead = int(LEAD_SECONDS * first.sample_rate)
        yield Speech(first.samples[:lead], first.sample_rate, [])
        yield replace(first, samples=first.samples[lead:])
        async for chunk in chunks:
            yield chunk


class AudioResponse(Response):
    def __init__(self, chunks: Chunks, audio_format: str, rate: int, fields: Mapping[str, str] | None = None) -> None:
        """`fields` gives the route's own names for the engine's arguments, for errors."""
        super().__init__()
        self._chunks, self._fields, self._quick = chunks, fields, audio_format in QUICK_FORMATS
        self._encoder = ENCODERS[audio_format](checked_rate(rate))  # a rate that it lacks is refused before any work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hang_up() -> None:  # also while the request is still queued
            while (await receive())["type"] != "http.disconnect":
                pass

        await first_of(self._send_audio(scope, receive, send), hang_up())

    async def _send_audio(self, scope: Scope, receive: Receive, send: Send) -> None:
        record, started = record_of(scope), False
        try:
            async with contextlib.aclosing(
                self._chunks if self._quick else _led(self._chunks, self._encoder)
            ) as chunks:
                async for chunk in chunks:
                    body = self._encode(chunk) if self._quick else await to_thread.run_sync(self._encode, chunk)
                    if not started:
                        # The second header keeps nginx from holding the stream back.
                        headers = [(b"content-type", self._content_type().encode()), (b"x-accel-buffering", b"no")]
                        await send({"type": "http.response.start", "status": 200, "headers": headers})
                        started = True
                    record.count(chunk)
                    await send({"type": "http.response.body", "body": body, "more_body": chunk.finish_reason is None})
        except CosyserveError as error:
            if not started:
                await error_response(error, self._fields)(scope, receive, send)
                return
            record.outcome = "failed"  # returning with the body unfinished makes the server drop the connection
            logger.error("Breaking off %s in mid-stream: %s", record.id, error)
            await send({"type": "http.response.body", "body": self._last_words(error), "more_body": True})

    def _encode(self, chunk: Speech) -> bytes:
        return self._encoder.encode(chunk.samples) + (self._encoder.finish() if chunk.finish_reason else b"")

    def _content_type(self) -> str:
        return self._encoder.media_type

    def _last_words(self, error: CosyserveError) -> bytes:
        return b""


class EventResponse(AudioResponse):
    """The same bytes in OpenAI's server-sent events."""

    _text_tokens = _speech_tokens = 0

    def _encode(self, chunk: Speech) -> bytes:
        self._text_tokens += sum(segment.text_tokens for segment in chunk.segments)
        self._speech_tokens += len(chunk.tokens)
        audio = base64.b64encode(super()._encode(chunk)).decode()
        events = _event("speech.audio.delta", audio=audio) if audio else b""
        if chunk.finish_reason:
            usage = {"input_tokens": self._text_tokens, "output_tokens": self._speech_tokens}
            events += _event("speech.audio.done", usage=usage | {"total_tokens": sum(usage.values())})
        return events

    def _content_type(self) -> str:
        return "text/event-stream"

    def _last_words(self, error: CosyserveError) -> bytes:
        return _event("error", error=describe(error)[1].model_dump())


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def audio_answer(*formats: str, events: bool = False) -> dict[int | str, dict[str, Any]]:
    """For OpenAPI."""
    binary = {"schema": {"type": "string", "format": "binary"}}
    content: dict[str, Any] = {ENCODERS[name].media_type: binary for name in formats or ENCODERS}
    if events:
        usage = {"input_tokens": 3, "output_tokens": 25, "total_tokens": 28}
        example = _event("speech.audio.delta", audio="AAAA") + _event("speech.audio.done", usage=usage)
        content["text/event-stream"] = {"schema": {"type": "string"}, "example": example.decode()}
    return {200: {"description": "Mono audio, as it is made. A failure breaks the connection.", "content": content}}
