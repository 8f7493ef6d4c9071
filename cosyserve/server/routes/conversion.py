"""Voice conversion, in the style of OpenAI's audio routes."""

from typing import Annotated

from fastapi import APIRouter, File, Form, Response, UploadFile

from cosyserve.audio.encode import ENCODERS
from cosyserve.engine.interface import BaseEngine
from cosyserve.server.web.admission import Admitted, AdmittedRoute
from cosyserve.server.web.schemas import RATES, AudioFormat, engine_options
from cosyserve.server.web.streaming import AudioResponse, audio_answer


def routes(engine: BaseEngine) -> APIRouter:
    router = APIRouter(tags=["speech"], default_response_class=Response, route_class=AdmittedRoute)

    @router.post("/v1/audio/conversions", responses=audio_answer())
    async def conversion(
        ticket: Admitted,
        audio: Annotated[UploadFile, File(description="The speech to convert.")],
        voice: Annotated[str | None, Form(description="The voice that is to say it.", examples=["john"])] = None,
        ref_audio: Annotated[UploadFile | None, File(description="A clip to clone in place of `voice`.")] = None,
        response_format: Annotated[AudioFormat, Form()] = "mp3",
        speed: Annotated[float, Form(description="From 0.25 to 4.")] = 1,
        sample_rate: Annotated[int | None, Form(description=RATES)] = None,
    ) -> Response:
        """Streams a recording's words and timing in another voice."""
        clip = await ref_audio.read() if ref_audio else None
        options = engine_options(response_format, ref_audio=clip, speed=speed, sample_rate=sample_rate)
        chunks = engine.astream_convert(await audio.read(), voice, ticket=ticket, **options)
        return AudioResponse(chunks, ENCODERS[response_format], options["sample_rate"])

    return router
