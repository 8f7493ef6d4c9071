"""The admin routes that a trainer calls, under SGLang's names. Each answers when its work is done."""

import contextlib
from collections.abc import Callable
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Request
from pydantic import BaseModel, Field

from cosyserve.engine.interface import ACTIONS, PAUSE_MODES, TAGS, BaseEngine, check_version
from cosyserve.errors import (
    CheckpointError,
    EngineClosedError,
    EngineUnavailableError,
    InvalidRequestError,
    OverloadedError,
)
from cosyserve.runner.backends.errors import BackendError
from cosyserve.server.web.errors import Refusal

MAX_PATH = 4096
ONE_PROCESS = {"nnodes": 1, "node_rank": 0, "gpu_id_step": 1, "tp_size": 1, "dp_size": 1, "pp_size": 1, "ep_size": 1}
# Other ways to bring weights, which all assume a Hugging Face model's tensors.
NOT_FROM_DISK = (
    "update_weights_from_tensor",
    "update_weights_from_distributed",
    "init_weights_update_group",
    "begin_weight_update",
    "end_weight_update",
    "pull_weights",
    "load_lora_adapter_from_tensors",
    "load_lora_adapter_from_distributed",
)

Answer = dict[str, Any]


class Tags(BaseModel):
    tags: list[str] | None = Field(None, description=f"Any of {', '.join(TAGS)}; null is all.", examples=[["weights"]])


class Check(BaseModel):
    action: str = Field(description=f"One of {', '.join(ACTIONS)}.", examples=["checksum"])
    skip_tensor_list: list[str] | None = Field(None, description="Leaves out tensors whose name holds any of these.")


class Update(BaseModel):
    model_path: str = Field(
        min_length=1, max_length=MAX_PATH, description="As --model, or the LM's file.", examples=["/models/step-2000"]
    )
    weight_version: str | None = Field(None, coerce_numbers_to_str=True, description="What takes will be marked with.")


class Version(BaseModel):
    new_version: str = Field(coerce_numbers_to_str=True)
    abort_all_requests: bool = False


class Pause(BaseModel):
    mode: str = Field("retract", description=f"One of {', '.join(PAUSE_MODES)}.")


class Abort(BaseModel):
    abort_all: bool = Field(False, description="Must be true.")


def _ranks(checked: Answer) -> list[Answer]:
    """A replica is a rank."""
    cells = [cell for cell in checked.get("cells", [{"cell": 0, **checked}]) if "tensors" in cell]
    return [{"checksums": cell["tensors"], "parallelism_info": [{"rank": cell["cell"]}]} for cell in cells]


def admin_routes(engine: BaseEngine) -> APIRouter:
    router = APIRouter(tags=["admin"])
    one_at_a_time = CapacityLimiter(1)  # a call may wait minutes for a drain, and those behind it must hold no thread
    aborts = CapacityLimiter(1)  # which must not wait behind the drain that they would end

    async def done(
        call: Callable[..., Answer | None], *arguments: Any, turn: CapacityLimiter = one_at_a_time
    ) -> Answer:
        result = await to_thread.run_sync(call, *arguments, limiter=turn)
        return {"success": True, "message": "Done.", **(result or {})}

    @router.post("/release_memory_occupation")
    async def release_memory_occupation(body: Annotated[Tags | None, Body()] = None) -> Answer:
        """Lets the requests under way finish, then frees the memory. Speech gets a 503 until all is resumed."""
        return await done(engine.release_memory_occupation, body.tags if body else None)

    @router.post("/resume_memory_occupation")
    async def resume_memory_occupation(body: Annotated[Tags | None, Body()] = None) -> Answer:
        return await done(engine.resume_memory_occupation, body.tags if body else None)

    @router.post("/weights_checker")
    async def weights_checker(body: Check) -> Answer:
        """`compare` answers 400, with their names, if any tensors differ from the `snapshot`."""
        checked = await done(engine.check_weights, body.action, body.skip_tensor_list)
        return checked | {"ranks": _ranks(checked)}

    @router.post("/update_weights_from_disk")
    async def update_weights_from_disk(body: Update) -> Answer:
        """All or nothing: weights that don't pass the checks get a 400, and the old ones go on speaking."""
        try:
            return await done(engine.update_weights_from_disk, body.model_path, body.weight_version)
        except (CheckpointError, BackendError) as error:
            raise InvalidRequestError(str(error), "model_path") from error

    @router.post("/update_weight_version")
    async def update_weight_version(body: Version) -> Answer:
        check_version(body.new_version)
        if body.abort_all_requests:
            await done(engine.abort_requests, turn=aborts)
        return await done(engine.update_weight_version, body.new_version) | {"new_version": body.new_version}

    @router.post("/pause_generation")
    async def pause_generation(body: Annotated[Pause | None, Body()] = None) -> Answer:
        """Lets the requests under way finish, or aborts them. Speech gets a 503 until /continue_generation."""
        if (mode := body.mode if body else "retract") == "abort":  # at once, though another call may be draining
            await done(engine.abort_requests, turn=aborts)
        return await done(engine.pause_generation, mode)

    @router.post("/continue_generation")
    async def continue_generation() -> Answer:
        return await done(engine.continue_generation)

    @router.post("/abort_request")
    async def abort_request(body: Abort) -> Answer:
        """Rollouts answer with their takes so far, and other requests fail."""
        if not body.abort_all:
            raise InvalidRequestError("abort_all must be true. To end one request, close its connection.", "abort_all")
        return await done(engine.abort_requests, turn=aborts)

    @router.post("/flush_cache")
    @router.get("/flush_cache", include_in_schema=False)
    async def flush_cache() -> Answer:
        """Forgets the kept prefixes and solved prompts that no request is using."""
        return await done(engine.flush_cache)

    @router.get("/health_generate")
    async def health_generate() -> Answer:
        """An idle engine samples a token. One that is busy or paused is sound for as long as /health says so."""
        if not engine.running:
            raise EngineClosedError("The engine has stopped.")
        if not any(stats.requests for stats in engine.stats()):
            with contextlib.suppress(EngineUnavailableError, OverloadedError):
                async with contextlib.aclosing(engine.astream_rollout("Hi.", audio=False, fixed_tokens=1)) as takes:
                    await anext(takes)
                return {"generated": True}
        return {"generated": False}

    @router.get("/model_info")
    @router.get("/get_model_info", include_in_schema=False)
    @router.get("/get_weight_version", include_in_schema=False)
    async def model_info() -> Answer:
        return {"model_path": engine.model, "weight_version": engine.weight_version, "is_generation": True}

    @router.get("/server_info")
    @router.get("/get_server_info", include_in_schema=False)
    async def server_info(request: Request) -> Answer:
        """What a trainer compares with its own settings."""
        index = engine.options.device.partition(":")[2]
        place = {"host": request.url.hostname, "port": request.url.port, "base_gpu_id": int(index or 0)}
        return await model_info() | place | ONE_PROCESS | {"enable_memory_saver": True}

    async def not_from_disk() -> None:
        remedy = "Weights come only from files. Save the LM as llm.pt, and call /update_weights_from_disk."
        raise Refusal(501, remedy, "not_implemented")

    for name in NOT_FROM_DISK:
        router.post(f"/{name}", include_in_schema=False)(not_from_disk)
    return router
