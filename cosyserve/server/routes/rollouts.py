"""For reinforcement learning: takes of a text with their log-probabilities, and the sound of given tokens."""

import base64
import contextlib
from typing import Literal

from anyio import to_thread
from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from cosyserve.audio.encode import ENCODERS, encode_whole
from cosyserve.audio.shape import checked_rate
from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import InvalidRequestError
from cosyserve.server.web.admission import Admitted, AdmittedRoute
from cosyserve.server.web.schemas import RATES, AudioFormat, SpeechBody, decoded_clip, engine_options
from cosyserve.server.web.streaming import AudioResponse, audio_answer, speech_headers
from cosyserve.take import Take, Takes


class RolloutBody(SpeechBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "Hello there.", "n": 4, "audio": False}]})

    n: int = Field(1, description="How many takes, up to 64.")
    audio: bool = Field(True, description="false gives only the tokens, which is much quicker.")


class RenderingBody(BaseModel):
    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"tokens": [5, 80, 12], "voice": "john"}]})

    tokens: list[int] = Field(fail_fast=True, description="Speech tokens, such as a take's.")
    voice: str | None = Field(None, description="A voice's name or id.")
    ref_audio: str | None = Field(None, description="A clip to clone in place of `voice`: base64 or a data URL.")
    response_format: AudioFormat | None = Field(None, description="wav by default.")
    speed: float | None = Field(None, description="From 0.25 to 4.")
    sample_rate: int | None = Field(None, description=RATES)


class TakeBody(BaseModel):
    tokens: list[int] = Field(description="All that were sampled. After a stop, the last is the stop id.")
    logprobs: list[float] = Field(description="One for each token, before temperature, top-p and RAS.")
    finish_reason: Literal["stop", "length", "abort"]
    text_ids: list[int]
    prompt_tokens: list[int]
    weight_version: str
    seed: int = Field(description="The rollout's.")
    audio: str | None = Field(description="A whole file, in base64.")


class TakeList(BaseModel):
    takes: list[TakeBody]


def _as_json(takes: list[Take], audio_format: str) -> str:
    def body(take: Take) -> TakeBody:
        audio = (
            take.speech
            and base64.b64encode(encode_whole(audio_format, take.speech.samples, take.speech.sample_rate)).decode()
        )
        return TakeBody.model_validate(vars(take) | {"audio": audio})

    return TakeList(takes=list(map(body, takes))).model_dump_json()


def routes(engine: BaseEngine) -> APIRouter:
    router = APIRouter(tags=["rollouts"], default_response_class=Response, route_class=AdmittedRoute)

    @router.post("/v1/audio/rollouts", response_model=TakeList)
    async def rollout(ticket: Admitted, body: RolloutBody) -> Response:
        """Takes of one text, all from the same weights. The audio is wav by default."""
        options = body.options(audio_format := body.response_format or "wav")
        ENCODERS[audio_format](checked_rate(options["sample_rate"]))  # a rate that it lacks is refused before any work
        stream = engine.astream_rollout(
            body.input, body.voice_name, n=body.n, audio=body.audio, ticket=ticket, **options
        )
        try:
            async with contextlib.aclosing(stream):
                chunk = await anext(stream)
        except InvalidRequestError as error:
            error.param = body.own_names.get(error.param or "", error.param)
            raise
        assert isinstance(chunk, Takes)
        content = await to_thread.run_sync(_as_json, chunk.takes, audio_format)
        return Response(content, headers=speech_headers(chunk), media_type="application/json")

    @router.post("/v1/audio/renderings", responses=audio_answer())
    async def rendering(ticket: Admitted, body: RenderingBody) -> Response:
        """Streams the sound of speech tokens, as wav by default."""
        audio_format, clip = body.response_format or "wav", body.ref_audio and decoded_clip(body.ref_audio)
        options = engine_options(audio_format, ref_audio=clip, speed=body.speed, sample_rate=body.sample_rate)
        chunks = engine.astream_render(body.tokens, body.voice, ticket=ticket, **options)
        return AudioResponse(chunks, ENCODERS[audio_format], options["sample_rate"])

    return router
