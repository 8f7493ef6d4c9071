"""Sharing the device with a training job, under SGLang's names. Each answers when its work is done."""

from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from cosyserve.engine.interface import ACTIONS, TAGS
from cosyserve.errors import CheckpointError, InvalidRequestError
from cosyserve.runner.backends.errors import BackendError
from cosyserve.server.backend import Backend


class Tags(BaseModel):
    tags: list[str] | None = Field(None, description=f"Any of {', '.join(TAGS)}; null is all.", examples=[["weights"]])


class Check(BaseModel):
    action: str = Field(description=f"One of {', '.join(ACTIONS)}.", examples=["checksum"])


class Update(BaseModel):
    model_path: str = Field(min_length=1, description="As --model.", examples=["/models/step-2000"])


def _done(result: dict[str, Any] | None) -> dict[str, Any]:
    return {"success": True, "message": "Done.", **(result or {})}


def admin_routes(engine: Backend) -> APIRouter:
    router = APIRouter(tags=["admin"])

    @router.post("/release_memory_occupation")
    def release_memory_occupation(body: Annotated[Tags | None, Body()] = None) -> dict[str, Any]:
        """Lets the requests under way finish, then frees the memory. Speech gets a 503 until all is resumed."""
        return _done(engine.release_memory_occupation(body.tags if body else None))

    @router.post("/resume_memory_occupation")
    def resume_memory_occupation(body: Annotated[Tags | None, Body()] = None) -> dict[str, Any]:
        return _done(engine.resume_memory_occupation(body.tags if body else None))

    @router.post("/weights_checker")
    def weights_checker(body: Check) -> dict[str, Any]:
        """`compare` answers 400, with their names, if any tensors differ from the `snapshot`."""
        return _done(engine.check_weights(body.action))

    @router.post("/update_weights_from_disk")
    def update_weights_from_disk(body: Update) -> dict[str, Any]:
        """All or nothing: weights that don't pass the checks get a 400, and the old ones go on speaking."""
        try:
            return _done(engine.update_weights_from_disk(body.model_path))
        except (CheckpointError, BackendError) as error:
            raise InvalidRequestError(str(error), "model_path") from error

    return router
