"""A cell is one replica. It only forwards: which cells are called, and whether at all, is the group's business."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cosyserve.cluster.actor import Recipe
from cosyserve.errors import CheckpointError, ConfigurationError, GenerationError
from cosyserve.scheduler.stats import Stats

logger = logging.getLogger(__name__)

ANSWER_SECONDS = 60  # for a look at its health; a process that is frozen for longer counts as dead
PLACE_SECONDS = 120
WARM_VOICES = 32


class CellLostError(GenerationError):
    """A replica's process or node is gone, or its engine has died."""


class Cell:
    def __init__(self, index: int, spawn: Callable[[], Any]) -> None:
        self.index, self._spawn = index, spawn
        self.primary_engine: Any = None  # an EngineActor's handle, while it is started and alive
        self.placed: Any = None  # one that has its place in the cluster, until it has started
        self._placing = asyncio.Lock()
        self.pid: int | None = None
        self.stats: Stats | None = None
        self._probes = self._freshest = 0  # how many were sent, and which of them `stats` is from
        self.load = 0  # requests under way
        self.voices: deque[str] = deque(maxlen=WARM_VOICES)  # those whose prompts it is likely to hold

    @property
    def is_allocated(self) -> bool:
        return self.primary_engine is not None

    def holds(self, engine: Any) -> bool:
        """False once `engine` is lost. Any thread may ask."""
        return engine is not None and (engine is self.placed or engine is self.primary_engine)

    async def place(self) -> None:
        """Finds a place for an actor, unless it has one. Ray would wait for ever for a node that is gone."""
        async with self._placing:
            if self.placed is None and not self.is_allocated:
                engine = self._spawn()
                try:
                    self.pid = await asyncio.wait_for(self.result(engine, engine.pid.remote()), PLACE_SECONDS)
                except TimeoutError:
                    ray.kill(engine)
                    message = f"Ray found no place for replica {self.index} in {PLACE_SECONDS} s."
                    raise ConfigurationError(message) from None
                self.placed = engine

    def give_up_place(self) -> None:
        engine, self.placed = self.placed, None
        if engine is not None:
            ray.kill(engine)

    async def start(self, recipe: Recipe, like: str | None, warm_up: Callable[["Cell", Any], Any]) -> None:
        """Starts the placed actor. `like` is the checksum that its weights must have; without one they get a trial."""
        engine = self.placed
        try:
            await self.result(engine, engine.start.remote(recipe))
            if like is None:
                await self.result(engine, engine.audition.remote())
            elif like != (await self.result(engine, engine.check_weights.remote("checksum", ())))["checksum"]:
                source = recipe.lm or recipe.options.model
                raise CheckpointError(f"{source} no longer holds the weights that the other replicas have.")
            await warm_up(self, engine)
            self.stats = await self.result(engine, engine.stats.remote())
        except BaseException:
            self.give_up_place()
            raise
        self.primary_engine, self.placed = engine, None
        self.voices.clear()
        logger.info("Replica %d is ready, in process %d.", self.index, self.pid)

    def lose(self, engine: Any, cause: object) -> CellLostError:
        """Ends `engine`, which by now may have a successor."""
        if engine is not None and engine is self.primary_engine:
            logger.error("Replica %d is lost: %s", self.index, cause)
            self.primary_engine = self.stats = None
            ray.kill(engine)
        return CellLostError(f"Replica {self.index} is lost: {cause}")

    async def result(self, engine: Any, call: Awaitable[Any]) -> Any:
        """Raises what the engine raised, as it raised it."""
        try:
            return await call
        except RayError as error:
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                raise error.cause from None
            raise self.lose(engine, f"its process or node is gone ({type(error).__name__}).") from error

    async def call(self, method: str, **arguments: Any) -> Any:
        if (engine := self.primary_engine) is None:
            raise CellLostError(f"Replica {self.index} has no engine.")
        return await self.result(engine, getattr(engine, method).remote(**arguments))

    async def probe(self) -> None:
        """Refreshes `stats`, or raises CellLostError."""
        self._probes += 1
        engine, number = self.primary_engine, self._probes
        try:
            stats = await asyncio.wait_for(self.call("stats"), ANSWER_SECONDS)
        except TimeoutError:
            raise self.lose(engine, f"it didn't answer in {ANSWER_SECONDS} s.") from None
        if stats is None:
            raise self.lose(engine, "its loop is dead or stuck.")
        if engine is self.primary_engine and number > self._freshest:  # answers may overtake each other
            self.stats, self._freshest = stats, number

    # No defaults: a forgotten `tags` must not come to mean all of them.

    async def offload(self, tags: list[str] | None) -> Any:
        return await self.call("release_memory_occupation", tags=tags)

    async def onload(self, tags: list[str] | None) -> Any:
        return await self.call("resume_memory_occupation", tags=tags)

    async def check_weights(self, action: str, skip: Sequence[str]) -> Any:
        return await self.call("check_weights", action=action, skip=skip)
