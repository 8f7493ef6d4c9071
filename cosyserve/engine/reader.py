"""The caller's side of a request: its chunks at the speed and rate that it asked for."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cosyserve.engine.request import Request
from cosyserve.engine.worker import Worker
from cosyserve.speech import Speech

T = TypeVar("T")


async def off_event_loop(work: Callable[[], T]) -> T:
    """On a new thread. In a shared pool, a few clips that wait to be enrolled would hold up everyone's audio."""
    pool = ThreadPoolExecutor(1, "cosyserve-call")
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, work)
    finally:
        pool.shutdown(wait=False)


def _shaped(request: Request, chunk: Speech) -> Speech:
    samples = request.shaper.push(chunk.samples, chunk.finish_reason is not None)
    return replace(chunk, samples=samples, sample_rate=request.shaper.sample_rate)


def read(worker: Worker, request: Request) -> Generator[Speech, None, None]:
    if request.fragments:
        request.fragments.warn_if_blocking_its_loop()
    with contextlib.closing(worker.stream(request)) as chunks:
        for chunk in chunks:
            yield _shaped(request, chunk)


async def aread(worker: Worker, request: Request) -> AsyncGenerator[Speech, None]:
    text = request.fragments.on_this_loop() if request.fragments else contextlib.nullcontext()
    async with text, contextlib.aclosing(worker.astream(request)) as chunks:
        async for chunk in chunks:
            as_made = request.shaper.speed == 1 and request.shaper.sample_rate == chunk.sample_rate
            yield chunk if as_made else await off_event_loop(partial(_shaped, request, chunk))
