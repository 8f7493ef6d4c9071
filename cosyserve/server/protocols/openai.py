"""OpenAI's /v1/audio/speech, as audio or as server-sent events."""

import base64
import json
import re
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import CosyserveError, InvalidRequestError
from cosyserve.server.encoding import EncodedChunk
from cosyserve.server.settings import ServerSettings
from cosyserve.server.web.admission import Admitted, AdmittedRoute
from cosyserve.server.web.errors import describe
from cosyserve.server.web.schemas import AudioFormat, SpeechFields, engine_options
from cosyserve.server.web.streaming import AudioResponse, audio_answer


class VoiceReference(BaseModel):
    id: str


class SpeechBody(SpeechFields):
    model_config = ConfigDict(
        strict=True,
        json_schema_extra={
            "examples": [
                {"input": "Hello there."},
                {"input": "Your call matters.", "voice": "john", "response_format": "mulaw"},
                {"input": "Hello there.", "response_format": "pcm", "stream_format": "sse", "speed": 1.25},
            ]
        },
    )

    input: str = Field(description="The text to speak.")
    model: str | None = Field(None, description="Any value means the loaded model.")
    voice: str | VoiceReference | None = Field(None, description="A voice's name or id, or one of OpenAI's names.")
    response_format: AudioFormat | None = Field(None, description="mp3 by default.")
    stream_format: Literal["audio", "sse"] | None = Field(None, description="audio by default.")
    ref_audio: str | None = Field(None, description="A clip to clone in place of `voice`: base64 or a data URL.")
    ref_text: str | None = Field(None, description="The words of `ref_audio`.")

    def options(self, audio_format: str) -> dict[str, Any]:
        clip = self.ref_audio and _clip(self.ref_audio)
        return engine_options(audio_format, ref_audio=clip, ref_text=self.ref_text) | super().options(audio_format)

    @property
    def voice_name(self) -> str | None:
        return self.voice.id if isinstance(self.voice, VoiceReference) else self.voice


def _clip(value: str) -> bytes:
    head = re.match(r"data:[^,]{0,200};base64,", value, re.IGNORECASE)
    try:
        data = value[head.end() if head else 0 :].encode("ascii")
        return base64.b64decode(data.translate(None, b" \r\n"), validate=True)
    except ValueError:
        message = "ref_audio must be base64, or a data URL in base64. The server fetches no URL and opens no path."
        raise InvalidRequestError(message, "ref_audio") from None


class EventResponse(AudioResponse):
    media_type = "text/event-stream"
    _text_tokens = _speech_tokens = 0

    def wrap(self, audio: EncodedChunk) -> bytes:
        self._text_tokens += sum(segment.text_tokens for segment in audio.chunk.segments)
        self._speech_tokens += len(audio.chunk.tokens)
        events = _delta(audio.data) if audio.data else b""
        return events + _done(self._text_tokens, self._speech_tokens) if audio.chunk.finish_reason else events

    def last_words(self, error: CosyserveError) -> bytes:
        return _event("error", error=describe(error)[1].model_dump())


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _delta(data: bytes) -> bytes:
    return _event("speech.audio.delta", audio=base64.b64encode(data).decode())


def _done(text_tokens: int, speech_tokens: int) -> bytes:
    usage = {"input_tokens": text_tokens, "output_tokens": speech_tokens, "total_tokens": text_tokens + speech_tokens}
    return _event("speech.audio.done", usage=usage)


def routes(engine: BaseEngine, _settings: ServerSettings) -> APIRouter:
    router = APIRouter(tags=["speech"], default_response_class=Response, route_class=AdmittedRoute)
    events = {"schema": {"type": "string"}, "example": (_delta(bytes(3)) + _done(3, 25)).decode()}

    @router.post("/v1/audio/speech", responses=audio_answer(others={EventResponse.media_type: events}))
    async def speech(ticket: Admitted, body: SpeechBody) -> Response:
        """Streams the text as speech."""
        kind = EventResponse if body.stream_format == "sse" else AudioResponse
        audio_format = body.response_format or "mp3"
        options = body.options(audio_format)
        chunks = engine.astream(body.input, body.voice_name, ticket=ticket, **options)
        return kind(chunks, audio_format, options["sample_rate"], {"text": "input"})

    return router
