"""Whether the server is up, and what it has loaded."""

import time
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from cosyserve.engine.interface import BaseEngine


class Health(BaseModel):
    status: Literal["ready", "paused", "stopped"]


class Model(BaseModel):
    id: str = Field(examples=["starter"])
    object: Literal["model"] = "model"
    created: int = Field(description="When the server started, in Unix time.")
    owned_by: str = "cosyserve"
    modes: list[str] = Field(description="Which of `instructions` and `token_text` it has.")
    languages: list[str] | None = Field(description="The only ones that it speaks; null if it names no such limit.")
    clones: bool = Field(description="Whether it can take on the voice of a stranger's clip.")
    notice: str = Field(description="What the model says of itself. It may be empty.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class AudioModelList(BaseModel):
    models: list[Model]


def routes(engine: BaseEngine) -> APIRouter:
    router, started = APIRouter(tags=["status"]), int(time.time())

    def loaded() -> Model:
        checkpoint = engine.frontend.checkpoint
        return Model(
            id=engine.model,
            created=started,
            modes=sorted(engine.modes),
            languages=list(checkpoint.config.languages) or None,
            clones=checkpoint.config.clones and not checkpoint.seeded,
            notice=checkpoint.config.notice,
        )

    @router.get("/health", responses={503: {"model": Health}})
    async def health(response: Response) -> Health:
        """`paused` is a sound engine that takes no requests for now, as while its memory is released."""
        if engine.running:
            return Health(status="ready" if any(stats.up for stats in engine.stats()) else "paused")
        response.status_code = 503
        return Health(status="stopped")

    @router.get("/v1/models")
    async def list_models() -> ModelList:
        return ModelList(data=[loaded()])

    @router.get("/v1/models/{model:path}")
    async def get_model(model: str) -> Model:
        """As in a speech request, any name means the loaded model."""
        return loaded()

    @router.get("/v1/audio/models")
    async def list_audio_models() -> AudioModelList:
        """For Open WebUI."""
        return AudioModelList(models=[loaded()])

    return router
