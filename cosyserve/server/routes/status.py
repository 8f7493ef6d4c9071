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


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


class AudioModelList(BaseModel):
    models: list[Model]


def routes(engine: BaseEngine) -> APIRouter:
    router, started = APIRouter(tags=["status"]), int(time.time())

    def loaded() -> Model:
        return Model(id=engine.model, created=started, modes=sorted(engine.modes))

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
