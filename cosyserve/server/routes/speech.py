"""OpenAI's speech route, and voice conversion in its style."""

from typing import Annotated

from fastapi import APIRouter, File, Form, Response, UploadFile

from cosyserve.server.backend import Backend
from cosyserve.server.schemas import RATES, AudioFormat, SpeechBody, given
from cosyserve.server.streaming import AudioResponse, EventResponse, audio_answer


def speech_routes(engine: Backend) -> APIRouter:
    router = APIRouter(tags=["speech"], default_response_class=Response)

    @router.post("/v1/audio/speech", responses=audio_answer(events=True))
    async def speech(body: SpeechBody) -> Response:
        """Streams the text as speech."""
        kind = EventResponse if body.stream_format == "sse" else AudioResponse
        audio_format = body.response_format or "mp3"
        options = body.options(audio_format)
        chunks = engine.astream(body.input, body.voice_name, **options)
        return kind(chunks, audio_format, options["sample_rate"], {"text": "input"})

    @router.post("/v1/audio/conversions", responses=audio_answer())
    async def conversion(
        audio: Annotated[UploadFile, File(description="The speech to convert.")],
        voice: Annotated[str | None, Form(description="The voice that is to say it.", examples=["john"])] = None,
        ref_audio: Annotated[UploadFile | None, File(description="A clip to clone in place of `voice`.")] = None,
        response_format: Annotated[AudioFormat, Form()] = "mp3",
        speed: Annotated[float, Form(description="From 0.25 to 4.")] = 1,
        sample_rate: Annotated[int | None, Form(description=RATES)] = None,
    ) -> Response:
        """Streams a recording's words and timing in another voice."""
        clip = await ref_audio.read() if ref_audio else None
        options = given(response_format, ref_audio=clip, speed=speed, sample_rate=sample_rate)
        chunks = engine.astream_convert(await audio.read(), voice, **options)
        return AudioResponse(chunks, response_format, options["sample_rate"])

    return router
