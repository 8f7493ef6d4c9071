"""Stored voices. The routes that are plain functions read the disk, so FastAPI runs them on its threads."""

from typing import Annotated, Literal

from fastapi import APIRouter, File, Form, UploadFile
from pydantic import BaseModel, ConfigDict, Field

from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import InvalidRequestError
from cosyserve.server.web.admission import Admitted, EnrolmentRoute
from cosyserve.server.web.errors import or_404


class ListedVoice(BaseModel):
    """The listing needs no key, so it holds no transcript."""

    model_config = ConfigDict(from_attributes=True)

    id: str = Field(description="What `voice` takes.", examples=["john"])
    object: Literal["audio.voice"] = "audio.voice"
    type: Literal["audio_sample"] = "audio_sample"
    name: str = Field(examples=["john"])
    builtin: bool
    seconds: float = Field(description="The clip's length.")
    created_at: int = Field(description="Unix time; 0 for a built-in voice.")


class Voice(ListedVoice):
    transcript: str | None
    warnings: list[str] = Field(description="What about the clip will hurt the clone.")


class VoiceList(BaseModel):
    voices: list[ListedVoice]


class DeletedVoice(BaseModel):
    id: str
    object: Literal["audio.voice.deleted"] = "audio.voice.deleted"
    deleted: Literal[True] = True


def routes(engine: BaseEngine) -> APIRouter:
    router = APIRouter(prefix="/v1/audio/voices", tags=["voices"])

    async def add_voice(
        ticket: Admitted,
        name: Annotated[str, Form(examples=["narrator"])],
        audio_sample: Annotated[UploadFile, File(description="A few seconds of one speaker.")],
        transcript: Annotated[str | None, Form(description="The clip's exact words.")] = None,
        consent: Annotated[str | None, Form(description="A note of the speaker's consent, stored as it is.")] = None,
        ref_text: Annotated[str | None, Form(description="Another name for `transcript`.")] = None,
        replace: Annotated[bool, Form(description="If false, a stored voice of that name stays, with a 409.")] = True,
    ) -> Voice:
        """Enrols a voice and stores it."""
        clip, transcript = await audio_sample.read(), transcript or ref_text
        try:
            info = await engine.aadd_voice(name, clip, transcript, consent, replace=replace, ticket=ticket)
        except InvalidRequestError as error:
            error.param = "audio_sample" if error.param == "audio" else error.param
            raise
        return Voice.model_validate(info)

    router.add_api_route("", add_voice, methods=["POST"], route_class_override=EnrolmentRoute)

    @router.get("")
    def list_voices() -> VoiceList:
        return VoiceList(voices=[ListedVoice.model_validate(info) for info in engine.list_voices()])

    @router.get("/{voice_id:path}")
    def get_voice(voice_id: str) -> Voice:
        with or_404():
            return Voice.model_validate(engine.get_voice(voice_id))

    @router.delete("/{voice_id:path}")
    def delete_voice(voice_id: str) -> DeletedVoice:
        with or_404():
            engine.remove_voice(voice_id)
        return DeletedVoice(id=voice_id)

    return router
