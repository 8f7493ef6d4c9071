"""Takes one request to a cell and its audio back, and to another cell if that one dies before any audio."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from typing import Any

from cosyserve.cluster.actor import Fragment, RemoteRequest
from cosyserve.cluster.cell import Cell, CellLostError
from cosyserve.cluster.group import Group
from cosyserve.errors import EngineClosedError, EngineUnavailableError, GenerationError, OverloadedError
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)

WARM_VOICE_WORTH = 1.5  # in requests under way: about what solving its prompt elsewhere would cost
MOST_DEATHS = 3  # a request that keeps killing cells must not take them all
RETRY_SECONDS = 300  # that a request whose cell died waits for room elsewhere, or for the replacement
RETRY_PAUSE = 0.2
LOOK_SECONDS = 1.0  # between looks at whether a cell that hasn't answered is still there
NONE_ALIVE = "No replica is alive. Try again once one has been replaced."


class ReplayableText:
    """Streamed text, which can be played again from its start until `forget`."""

    def __init__(self, source: AsyncIterable[Fragment]) -> None:
        self._source = aiter(source)
        self._kept: list[Fragment] | None = []
        self._next: asyncio.Future[Fragment | None] | None = None

    async def play(self) -> AsyncGenerator[Fragment, None]:
        for kept in list(self._kept or ()):
            yield kept
        while True:
            self._next = self._next or asyncio.ensure_future(anext(self._source, None))
            if (fragment := await asyncio.shield(self._next)) is None:  # a cell's death must not end the source
                return
            self._next = None
            if self._kept is not None:
                self._kept.append(fragment)
            yield fragment

    def forget(self) -> None:
        self._kept = None

    def close(self) -> None:
        if self._next:
            self._next.cancel()


def choose(cells: Sequence[Cell], voice_key: str) -> Cell:
    """An idle cell beats a busy one, even a busy one that holds the voice."""
    return min(cells, key=lambda c: (c.load > 0, c.load - WARM_VOICE_WORTH * (voice_key in c.voices)))


async def from_engine(
    cell: Cell, engine: Any, request: RemoteRequest, text: ReplayableText | None = None
) -> AsyncGenerator[Speech, None]:
    """The supervisor's thread may lose `engine` at any moment, and Ray need not fail the calls that it had."""

    def check_held() -> None:
        if not cell.holds(engine):
            raise cell.lose(engine, "it was ended while it had the request.")

    check_held()
    number = engine.open.remote(request)  # passing this reference on makes Ray run every later call after it

    async def write() -> None:
        if text:
            async for fragment in text.play():
                await cell.result(engine, engine.write.remote(number, fragment))
            await cell.result(engine, engine.write.remote(number, None))

    tasks: list[asyncio.Task[Any]] = [asyncio.create_task(write())]
    try:
        while True:
            tasks[1:] = [reading := asyncio.create_task(cell.result(engine, engine.read.remote(number)))]
            while not reading.done():
                check_held()
                waiting = [task for task in tasks if not task.done()]
                await asyncio.wait(waiting, timeout=LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if tasks[0].done():
                    tasks[0].result()
            if isinstance(chunk := reading.result(), Exception):
                if isinstance(chunk, GenerationError | EngineClosedError):  # it may be the engine that failed
                    if engine is cell.primary_engine:
                        await cell.probe()
                    if not cell.holds(engine):
                        raise cell.lose(engine, chunk)
                raise chunk
            yield chunk
            if chunk.finish_reason:
                return
    finally:
        engine.close.remote(number)
        for task in tasks:
            if not (task.cancel() or task.cancelled()):
                task.exception()  # the first error is the one to raise


async def relay(group: Group, request: RemoteRequest, text: ReplayableText | None) -> AsyncGenerator[Speech, None]:
    full: set[Cell] = set()
    deaths, patience, heard = 0, 0.0, False
    refusal: Exception = EngineUnavailableError(NONE_ALIVE)
    while True:
        if not (cells := [cell for cell in group.allocated if cell not in full]):
            if time.monotonic() > patience:
                raise refusal
            await asyncio.sleep(RETRY_PAUSE)
            full.clear()
            continue
        cell = choose(cells, request.voice_key)
        cell.load += 1
        try:
            async with contextlib.aclosing(from_engine(cell, cell.primary_engine, request, text)) as chunks:
                async for chunk in chunks:
                    if not heard:
                        heard = True
                        if request.voice_key not in cell.voices:
                            cell.voices.append(request.voice_key)
                        if text:
                            text.forget()
                    yield chunk
            return
        except (OverloadedError, EngineUnavailableError) as error:
            if heard:
                raise
            if getattr(error, "retry_after", math.inf) <= getattr(refusal, "retry_after", math.inf):
                refusal = error  # that of the cell which will have room first
            full.add(cell)
        except CellLostError:
            deaths, patience = deaths + 1, time.monotonic() + RETRY_SECONDS
            if heard or deaths == MOST_DEATHS:
                raise
            logger.warning("A request that had no audio yet moves from replica %d to another.", cell.index)
        finally:
            cell.load -= 1
