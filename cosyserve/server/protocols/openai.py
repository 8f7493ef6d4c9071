"""OpenAI's /v1/audio/speech, as audio or as server-sent events."""

import base64
import json
from typing import Any

from fastapi import APIRouter, Response

from cosyserve.audio.encode import ENCODERS
from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import CosyserveError, InvalidRequestError
from cosyserve.server.encoding import EncodedChunk
from cosyserve.server.settings import ServerSettings
from cosyserve.server.timings import timings
from cosyserve.server.web.admission import Admitted, AdmittedRoute
from cosyserve.server.web.errors import describe
from cosyserve.server.web.schemas import SpeechBody
from cosyserve.server.web.streaming import AudioResponse, WholeResponse, audio_answer
from cosyserve.text.subtitles import Subtitles


class EventResponse(AudioResponse):
    media_type = "text/event-stream"
    subtitles: Subtitles | None = None
    _text_tokens = _speech_tokens = 0

    def wrap(self, audio: EncodedChunk) -> bytes:
        self._text_tokens += sum(segment.text_tokens for segment in audio.chunk.segments)
        self._speech_tokens += len(audio.chunk.tokens)
        events = _event("speech.words", **timed) if (timed := timings(audio.chunk)) else b""
        if self.subtitles and (cues := self.subtitles.feed(audio.chunk)):
            events += _event("speech.subtitles", text=cues)
        events += _delta(audio.data) if audio.data else b""
        reason = audio.chunk.finish_reason
        return events + _done(self._text_tokens, self._speech_tokens, reason) if reason else events

    def last_words(self, error: CosyserveError) -> bytes:
        return _event("error", error=describe(error)[1].model_dump())


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _delta(data: bytes) -> bytes:
    return _event("speech.audio.delta", audio=base64.b64encode(data).decode())


def _done(text_tokens: int, speech_tokens: int, reason: str) -> bytes:
    usage = {"input_tokens": text_tokens, "output_tokens": speech_tokens, "total_tokens": text_tokens + speech_tokens}
    return _event("speech.audio.done", usage=usage, finish_reason=reason)


def routes(engine: BaseEngine, _settings: ServerSettings) -> APIRouter:
    router = APIRouter(tags=["speech"], default_response_class=Response, route_class=AdmittedRoute)
    events = {"schema": {"type": "string"}, "example": (_delta(bytes(3)) + _done(3, 25, "stop")).decode()}

    @router.post("/v1/audio/speech", responses=audio_answer(others={EventResponse.media_type: events}))
    async def speech(ticket: Admitted, body: SpeechBody) -> Response:
        """Streams the text as speech."""
        kind = WholeResponse if body.stream is False else AudioResponse
        kind = EventResponse if body.stream_format == "sse" else kind
        if body.timestamps and kind is not EventResponse:
            raise InvalidRequestError('Word times are sent as events, so set stream_format to "sse".', "timestamps")
        if body.subtitle_format and not body.timestamps:
            raise InvalidRequestError("Subtitles are cut at the words' times, so set timestamps.", "subtitle_format")
        audio_format = body.response_format or "mp3"
        options = body.options(audio_format)
        chunks = engine.astream(body.input, body.voice_name, ticket=ticket, **options)
        response = kind(chunks, ENCODERS[audio_format], options["sample_rate"], body.own_names)
        if body.subtitle_format and isinstance(response, EventResponse):
            response.subtitles = Subtitles(body.subtitle_format)
        return response

    return router
