"""Sharing the device with a training job, under SGLang's names. Each answers when its work is done."""

from collections.abc import Callable
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from cosyserve.engine.interface import ACTIONS, TAGS, BaseEngine
from cosyserve.errors import CheckpointError, InvalidRequestError
from cosyserve.runner.backends.errors import BackendError


class Tags(BaseModel):
    tags: list[str] | None = Field(None, description=f"Any of {', '.join(TAGS)}; null is all.", examples=[["weights"]])


class Check(BaseModel):
    action: str = Field(description=f"One of {', '.join(ACTIONS)}.", examples=["checksum"])


class Update(BaseModel):
    model_path: str = Field(min_length=1, description="As --model.", examples=["/models/step-2000"])


def routes(engine: BaseEngine) -> APIRouter:
    router = APIRouter(tags=["admin"])
    one_at_a_time = CapacityLimiter(1)  # a call may wait minutes for a drain, and those behind it must hold no thread

    async def done(call: Callable[[Any], dict[str, Any] | None], argument: Any) -> dict[str, Any]:
        result = await to_thread.run_sync(call, argument, limiter=one_at_a_time)
        return {"success": True, "message": "Done.", **(result or {})}

    @router.post("/release_memory_occupation")
    async def release_memory_occupation(body: Annotated[Tags | None, Body()] = None) -> dict[str, Any]:
        """Lets the requests under way finish, then frees the memory. Speech gets a 503 until all is resumed."""
        return await done(engine.release_memory_occupation, body.tags if body else None)

    @router.post("/resume_memory_occupation")
    async def resume_memory_occupation(body: Annotated[Tags | None, Body()] = None) -> dict[str, Any]:
        return await done(engine.resume_memory_occupation, body.tags if body else None)

    @router.post("/weights_checker")
    async def weights_checker(body: Check) -> dict[str, Any]:
        """`compare` answers 400, with their names, if any tensors differ from the `snapshot`."""
        return await done(engine.check_weights, body.action)

    @router.post("/update_weights_from_disk")
    async def update_weights_from_disk(body: Update) -> dict[str, Any]:
        """All or nothing: weights that don't pass the checks get a 400, and the old ones go on speaking."""
        try:
            return await done(engine.update_weights_from_disk, body.model_path)
        except (CheckpointError, BackendError) as error:
            raise InvalidRequestError(str(error), "model_path") from error

    return router
