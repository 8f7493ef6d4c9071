"""Deepgram's /v1/speak: the WebSocket, and the POST that its clients use for a whole text."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from cosyserve.errors import CosyserveError, InvalidRequestError, VoiceNotFoundError
from cosyserve.server.backend import Backend, Chunks
from cosyserve.server.conversation import Conversation
from cosyserve.server.errors import error_response
from cosyserve.server.schemas import Options
from cosyserve.server.settings import ServerSettings
from cosyserve.server.streaming import AudioResponse, audio_answer

logger = logging.getLogger(__name__)

FIELDS = {"voice": "model"}


class SpeakQuery(Options):
    model: str | None = Field(None, description="The voice. Deepgram's own, aura-…, mean the default one.")

    async def voice(self, engine: Backend) -> str | None:
        if self.model and self.model.startswith("aura-"):  # the clients' defaults
            try:
                await to_thread.run_sync(engine.get_voice, self.model)
            except VoiceNotFoundError:
                logger.warning("The default voice stands in for %.40r. Choose another with --voice-alias.", self.model)
                return None
        return self.model or None


class SocketQuery(SpeakQuery):
    encoding: Literal["linear16", "mulaw", "alaw"] = "linear16"
    text_mode: Literal["sentence", "token"] = "sentence"

    @property
    def audio_format(self) -> str:
        return "pcm" if self.encoding == "linear16" else self.encoding


class PostQuery(SpeakQuery):
    encoding: Literal["linear16", "mulaw", "alaw", "mp3", "opus", "flac", "aac"] = "mp3"
    container: Literal["none", "wav", "ogg"] | None = Field(None, description="linear16 is in wav unless it is none.")

    @property
    def audio_format(self) -> str:
        usual = {"linear16": "wav", "opus": "ogg"}.get(self.encoding, "none")
        if self.encoding == "linear16" and self.container == "none":
            return "pcm"
        if self.container not in (None, usual):
            raise InvalidRequestError(f"For {self.encoding}, container must be {usual}.", "container")
        return "wav" if self.encoding == "linear16" else self.encoding


class SpeakBody(BaseModel):
    text: str = Field(examples=["Hello there."])


def _socket_query(socket: WebSocket) -> SocketQuery:
    try:
        return SocketQuery.model_validate(dict(socket.query_params))
    except ValidationError as error:
        raise RequestValidationError([each | {"loc": ("query", *each["loc"])} for each in error.errors()]) from error


async def _no_text() -> AsyncIterator[str]:
    yield ""


def deepgram_routes(engine: Backend, settings: ServerSettings) -> APIRouter:
    router = APIRouter(tags=["Deepgram"], default_response_class=Response)

    @router.post("/v1/speak", responses=audio_answer())
    async def speak(body: SpeakBody, query: Annotated[PostQuery, Query()]) -> Response:
        """Streams a whole text. A WebSocket at the same path takes text in fragments."""
        options = query.options(query.audio_format)
        chunks = engine.astream(body.text, await query.voice(engine), **options)
        return AudioResponse(chunks, query.audio_format, options["sample_rate"], FIELDS)

    @router.websocket("/v1/speak")
    async def converse(socket: WebSocket) -> None:
        def speak(text: AsyncIterator[str]) -> Chunks:
            return engine.astream(text, voice, text_mode=query.text_mode, **query.options(query.audio_format))

        try:
            query = _socket_query(socket)
            voice = await query.voice(engine)
            async with contextlib.aclosing(speak(_no_text())) as trial:  # so that a bad option fails the handshake
                await anext(trial, None)
        except (CosyserveError, RequestValidationError) as error:
            await socket.send_denial_response(error_response(error, FIELDS))
            return
        await Conversation(socket, speak, query.audio_format, settings).run(engine.model)

    return router
