"""Audio responses that tell the truth: an error status before any audio, a broken connection after."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.parse import quote

import anyio
from fastapi import Response
from starlette.types import Receive, Scope, Send

from cosyserve.audio.encode import ENCODERS, Encoder
from cosyserve.audio.shape import checked_rate
from cosyserve.engine.interface import Chunks
from cosyserve.errors import CosyserveError
from cosyserve.server.encoding import EncodedChunk, encoded
from cosyserve.server.web.errors import error_response
from cosyserve.server.web.layers import record_of
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)

SKIPPED_IN_HEADER = 100  # characters; proxies refuse an answer whose headers pass a few kilobytes
IN_MEMORY_BYTES = 4 << 20  # of a whole file; a longer one waits on the disk
BLOCK_BYTES = 3 << 14  # in threes, so that blocks in base64 can be joined

EncoderKind = Callable[[int], Encoder]  # takes the sample rate


def speech_headers(first: Speech) -> dict[str, str]:
    """What a response's first chunk tells of all of it."""
    headers = {} if first.seed is None else {"x-seed": str(first.seed)}
    return headers | ({"x-skipped-text": quote(" ".join(first.skipped)[:SKIPPED_IN_HEADER])} if first.skipped else {})


class AudioResponse(Response):
    """A protocol that wraps the audio in messages of its own overrides `media_type`, `wrap` and `last_words`."""

    def __init__(self, chunks: Chunks, kind: EncoderKind, rate: int, fields: Mapping[str, str] | None = None) -> None:
        """`fields` gives the route's own names for the engine's arguments, for errors."""
        super().__init__()
        del self.headers["content-length"]
        self._chunks, self._fields = chunks, fields
        self._encoder = kind(checked_rate(rate))  # a rate that it lacks is refused before any work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record, started = record_of(scope), False
        try:
            async with contextlib.aclosing(encoded(self._chunks, self._encoder)) as stream:
                async for audio in stream:
                    if not started:
                        await self._start(send, audio.chunk, {"x-accel-buffering": "no"})  # or nginx holds it back
                        started = True
                    record.count(audio.chunk)
                    more = audio.chunk.finish_reason is None
                    await send({"type": "http.response.body", "body": self.wrap(audio), "more_body": more})
        except CosyserveError as error:
            if not started:
                await error_response(error, self._fields)(scope, receive, send)
                return
            record.outcome = "failed"  # returning with the body unfinished makes the server drop the connection
            logger.error("Breaking off %s in mid-stream: %s", record.id, error)
            await send({"type": "http.response.body", "body": self.last_words(error), "more_body": True})

    async def _start(self, send: Send, first: Speech, headers: dict[str, str]) -> None:
        headers = {"content-type": self.media_type or self._encoder.media_type} | headers | speech_headers(first)
        self.headers.update(headers)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})

    def wrap(self, audio: EncodedChunk) -> bytes:
        return audio.data

    def last_words(self, error: CosyserveError) -> bytes:
        return b""


class WholeResponse(AudioResponse):
    """A file whose header has its true length. It is made in full first, so any failure is an error status."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
            first, samples = None, 0
            try:
                async with contextlib.aclosing(encoded(self._chunks, self._encoder)) as stream:
                    async for audio in stream:
                        first = audio.chunk if first is None else first
                        samples += len(audio.chunk.samples)
                        record_of(scope).count(audio.chunk)
                        await file.write(self.wrap(audio))
            except CosyserveError as error:
                await error_response(error, self._fields)(scope, receive, send)
                return
            assert first is not None
            size = await file.tell()
            await file.seek(0)
            await file.write(type(self._encoder)(first.sample_rate, samples).header)
            await file.seek(0)
            size, blocks = self.framed(size, _blocks(file))
            headers = {"content-length": str(size), "x-finish-reason": str(audio.chunk.finish_reason)}
            await self._start(send, first, headers)
            data = await anext(blocks, b"")
            async for following in blocks:
                await send({"type": "http.response.body", "body": data, "more_body": True})
                data = following
            await send({"type": "http.response.body", "body": data})

    def framed(self, size: int, blocks: AsyncIterator[bytes]) -> tuple[int, AsyncIterator[bytes]]:
        """The body's length and its parts, from the file's. A protocol that sends more than the file overrides it."""
        return size, blocks


async def _blocks(file: anyio.AsyncFile[bytes]) -> AsyncIterator[bytes]:
    while block := await file.read(BLOCK_BYTES):
        yield block


def audio_answer(*formats: str, others: Mapping[str, Any] | None = None) -> dict[int | str, dict[str, Any]]:
    """For OpenAPI."""
    binary = {"schema": {"type": "string", "format": "binary"}}
    content = {**{ENCODERS[name].media_type: binary for name in formats or ENCODERS}, **(others or {})}
    return {200: {"description": "Mono audio, as it is made. A failure breaks the connection.", "content": content}}
