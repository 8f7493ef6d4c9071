"""Keeps a group's cells alive and alike: it replaces the dead, and remembers what a newcomer must be told."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from cosyserve.cluster.actor import Recipe
from cosyserve.cluster.cell import Cell, CellLostError
from cosyserve.cluster.group import CellResult, Group
from cosyserve.engine.interface import check_tags
from cosyserve.engine.lifecycle import why_unavailable
from cosyserve.engine.process import HomeProcess
from cosyserve.errors import ConfigurationError, EngineUnavailableError
from cosyserve.options import EngineOptions

logger = logging.getLogger(__name__)

T = TypeVar("T")

PROBE_SECONDS = 0.5
START_SECONDS = 1800  # which may include a download and building plans
RESTART_SECONDS = 10  # after a replacement that failed


def _answers(results: Sequence[CellResult]) -> dict[str, Any]:
    """Raises the first error, naming every cell that had one. A lost cell is replaced, so it fails nothing."""
    errors = [(result.cell, result.error) for result in results if result.error]
    if failed := [(cell, error) for cell, error in errors if not isinstance(error, CellLostError)]:
        first = failed[0][1]
        first.args = (" ".join(f"Replica {cell}: {error}" for cell, error in failed),)
        raise first
    return {"cells": [{"cell": r.cell, **({"error": str(r.error)} if r.error else r.value or {})} for r in results]}


def _require_one(results: Sequence[CellResult]) -> dict[str, Any]:
    answers = _answers(results)
    if all(result.error for result in results):
        raise EngineUnavailableError("No replica is alive to do that. Try again once one has been replaced.")
    return answers


class Supervisor:
    """All of it runs on an event loop of its own, which `run` enters from any other thread."""

    def __init__(self, group: Group, options: EngineOptions, warm_up: Callable[[Cell, Any], Any]) -> None:
        self.group, self.recipe, self._warm_up = group, Recipe(options), warm_up
        self._home = HomeProcess()
        self._released: set[str] = set()
        self._scrambled = self.paused = False
        self.changing = False  # its cells are draining, or doing what they drained for
        self._turn = asyncio.Lock()  # so that no cell starts in the midst of a change
        self._loop = asyncio.new_event_loop()
        self._watchers: list[asyncio.Task[None]] = []
        threading.Thread(target=self._loop.run_forever, name="cosyserve-supervisor", daemon=True).start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        self._home.check()
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @property
    def refusal(self) -> str:
        return why_unavailable(self._released, self._scrambled, self.paused)

    async def start(self) -> None:
        for outcome in await asyncio.gather(*map(self._start_first, self.group.cells), return_exceptions=True):
            if outcome is not None:
                raise outcome
        self._watchers = [
            asyncio.create_task(duty(cell)) for cell in self.group.cells for duty in (self._watch, self._replace)
        ]

    def close(self) -> None:
        for task in self._watchers:
            self._loop.call_soon_threadsafe(task.cancel)
        self.run(asyncio.sleep(0))
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start_first(self, cell: Cell) -> None:
        await cell.place()
        await cell.start(self.recipe, None, self._warm_up)

    async def _watch(self, cell: Cell) -> None:
        """Each on its own, so that a frozen cell doesn't keep the others' stats old."""
        alone = replace(self.group, cells=[cell])
        while True:
            await alone.probe()
            await asyncio.sleep(PROBE_SECONDS)

    async def _replace(self, cell: Cell) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            if cell.is_allocated or self.refusal:  # the memory is someone else's, or there are no weights to trust
                continue
            try:
                await cell.place()
                async with self._turn:
                    if self.refusal or cell.placed is None:  # an update may have used the place
                        cell.give_up_place()
                        continue
                    peers = [result.value for result in await self.group.check_weights("checksum", ()) if result.value]
                    like = peers[0]["checksum"] if peers else None
                    await asyncio.wait_for(cell.start(self.recipe, like, self._warm_up), START_SECONDS)
            except Exception as error:
                logger.error("Replica %d can't be replaced; next try in %d s. %r", cell.index, RESTART_SECONDS, error)
                await asyncio.sleep(RESTART_SECONDS)

    @contextlib.asynccontextmanager
    async def _change(self, drains: bool = False) -> AsyncIterator[None]:
        """Once a change has answered, no cell's stats are from before it, or from its midst."""
        async with self._turn:
            self.changing = drains
            try:
                yield
            finally:
                self.changing = False
                await self.group.probe()

    async def release(self, tags: Iterable[str] | None) -> dict[str, Any]:
        chosen = check_tags(tags)
        async with self._change(drains=bool(chosen) and self.group.needs_offload):
            results = await self.group.offload(sorted(chosen))
            self._released |= chosen if self.group.needs_offload else set()
            return _answers(results)

    async def resume(self, tags: Iterable[str] | None) -> dict[str, Any]:
        chosen = check_tags(tags)
        async with self._change():
            answers = _answers(await self.group.onload(sorted(chosen)))
            self._released -= chosen
            return answers

    async def pause(self, mode: str) -> dict[str, Any]:
        async with self._change(drains=True):
            self.paused = True
            return _answers(await self.group.admin("pause_generation", mode))

    async def unpause(self) -> dict[str, Any]:
        async with self._change():
            answers = _answers(await self.group.admin("continue_generation", None))
            self.paused = False
            return answers

    async def label(self, version: str) -> dict[str, Any]:
        async with self._change():
            self.recipe = replace(self.recipe, version=version)
            return _answers(await self.group.admin("update_weight_version", version))

    async def tell_each(self, operation: str) -> dict[str, Any]:
        """One that changes nothing that a newcomer must know, and so waits for no turn."""
        return _answers(await self.group.admin(operation, None))

    async def check_weights(self, action: str, skip: Sequence[str] = ()) -> dict[str, Any]:
        async with self._change(drains=action == "reset_tensors"):
            results = await self.group.check_weights(action, skip)
            values = [result.value for result in results if result.value]
            self._scrambled |= action == "reset_tensors" and bool(values)
            answers = _require_one(results)
            if action == "snapshot":
                self.recipe = replace(self.recipe, snapshot=values[0]["tensors"])
            return answers

    async def update(self, model: str, version: str = "", lm_alone: bool = False) -> dict[str, Any]:
        """Every cell loads and checks the weights before any cell takes them."""
        async with self._change():
            options = self.recipe.options if lm_alone else replace(self.recipe.options, model=model)
            recipe = replace(self.recipe, options=options, lm=model if lm_alone else None, version=version)
            try:
                _answers(await self.group.stage_update(model, version))
            except Exception:
                await self.group.finish_update(commit=False)
                raise
            self.changing = True
            results = await self.group.finish_update(commit=True)
            if all(result.error for result in results):
                _answers(results)  # those that are alive still have the old weights
                await self._start_one(recipe)
            else:
                for result in (result for result in results if result.error):
                    cell = self.group.cells[result.cell]
                    cell.lose(cell.primary_engine, f"it couldn't take the new weights. {result.error}")
            self.recipe, self._scrambled = recipe, False
            return {"cells": [{"cell": cell.index} for cell in self.group.allocated]}

    async def _start_one(self, recipe: Recipe) -> None:
        """With no cell alive, the old weights may be scrambled or gone, so a new cell tries the new ones."""
        self.changing = False
        if self._released:
            logger.warning("No replica is alive, and none can start until a resume. The new weights are tried then.")
            return None
        failure: Exception | None = None
        for cell in self.group.cells:
            try:
                await cell.place()
            except (ConfigurationError, CellLostError) as error:
                failure = error
                continue
            try:
                return await asyncio.wait_for(cell.start(recipe, None, self._warm_up), START_SECONDS)
            except (CellLostError, TimeoutError) as error:
                failure = error
                break
        raise EngineUnavailableError(f"No replica is alive, and none could be started. {failure}")
