"""A group fans out to its cells. Its two rules are kept here and nowhere else."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cosyserve.cluster.cell import Cell


@dataclass(frozen=True)
class CellResult:
    cell: int
    value: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Group:
    cells: Sequence[Cell]
    needs_offload: bool  # it shares its devices

    @property
    def allocated(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.is_allocated]

    async def _each(self, call: Callable[[Cell], Awaitable[Any]]) -> list[CellResult]:
        """Concurrently, and to the end: one cell's error neither hides nor cuts short another's work."""

        async def one(cell: Cell) -> CellResult:
            try:
                return CellResult(cell.index, await call(cell))
            except Exception as error:
                return CellResult(cell.index, error=error)

        return await asyncio.gather(*map(one, self.allocated))

    async def offload(self, tags: list[str] | None) -> list[CellResult]:
        return await self._each(lambda cell: cell.offload(tags=tags)) if self.needs_offload else []

    async def onload(self, tags: list[str] | None) -> list[CellResult]:
        return await self._each(lambda cell: cell.onload(tags=tags)) if self.needs_offload else []

    async def check_weights(self, action: str, skip: Sequence[str]) -> list[CellResult]:
        return await self._each(lambda cell: cell.check_weights(action=action, skip=skip))

    async def admin(self, operation: str, argument: str | None) -> list[CellResult]:
        return await self._each(lambda cell: cell.call("admin", operation=operation, argument=argument))

    async def stage_update(self, model: str, version: str) -> list[CellResult]:
        return await self._each(lambda cell: cell.call("stage_update", model=model, version=version))

    async def finish_update(self, commit: bool) -> list[CellResult]:
        return await self._each(lambda cell: cell.call("finish_update", commit=commit))

    async def probe(self) -> list[CellResult]:
        return await self._each(lambda cell: cell.probe())
