"""What runs in a replica's process: an Engine whose streams are read and fed by calls, so back-pressure passes."""

import asyncio
import contextlib
import itertools
import logging
import os
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import Any

from cosyserve.engine.reader import aread, off_event_loop
from cosyserve.engine.runtime import Runtime, Update
from cosyserve.engine.settings import Settings
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech
from cosyserve.voices.cache import Recent
from cosyserve.voices.library import MAX_LOADED
from cosyserve.voices.voice import Voice


@dataclass(frozen=True)
class Order:
    """One request. It brings its voice along, so a replica needs no store."""

    source: str | bytes | None  # a text, a clip to convert, or None where text is written later
    converts: bool
    voice_key: str
    voice: Voice | None  # None with `ref_audio`
    options: dict[str, Any]


@dataclass
class _Stream:
    text: asyncio.Queue[str | None] = field(default_factory=lambda: asyncio.Queue(1))
    sound: asyncio.Queue[Speech | Exception] = field(default_factory=lambda: asyncio.Queue(1))
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    async def fragments(self) -> AsyncGenerator[str, None]:
        while (fragment := await self.text.get()) is not None:
            yield fragment

    async def unless_closed(self, work: Callable[[], Any]) -> Any:
        self.tasks.add(task := asyncio.create_task(work()))
        await asyncio.wait([task])
        self.tasks.discard(task)
        return None if task.cancelled() else task.result()


class EngineActor:
    def __init__(self) -> None:
        self._streams: dict[int, _Stream] = {}
        self._numbers = itertools.count()
        self._voices = Recent[Voice](MAX_LOADED)  # requests share a prompt's pages only if they hold one object
        self._staged: Update | None = None

    async def pid(self) -> int:
        return os.getpid()

    async def start(self, settings: Settings, snapshot: dict[str, str] | None) -> None:
        """Apart from the constructor, whose errors Ray would turn into an actor's death."""
        logging.basicConfig(format="%(levelname)s: %(message)s")
        logging.getLogger("cosyserve").setLevel(logging.INFO)
        self._runtime = await off_event_loop(lambda: Runtime(settings))
        self._runtime.residency.snapshot = snapshot

    async def stats(self) -> Stats | None:
        """None once its loop is dead or stuck."""
        return None if self._runtime.worker.stopped else self._runtime.stats()

    async def open(self, order: Order) -> int:
        number, stream = next(self._numbers), _Stream()
        self._streams[number] = stream
        stream.tasks.add(asyncio.create_task(self._speak(order, stream)))
        return number

    async def _speak(self, order: Order, stream: _Stream) -> None:
        runtime, source = self._runtime, order.source
        voice = order.voice and (self._voices.get(order.voice_key) or self._voices.keep(order.voice_key, order.voice))
        options: Any = dict(order.options)
        mode, live = options.pop("text_mode", "sentence"), options.pop("live", True)
        try:
            text: Any = stream.fragments() if source is None else source
            request = await off_event_loop(
                lambda: (
                    runtime.conversion(text, voice, options)
                    if order.converts
                    else runtime.request(text, voice, options, live, text_mode=mode)
                )
            )
            async with contextlib.aclosing(aread(runtime.worker, request)) as chunks:
                async for chunk in chunks:
                    await stream.sound.put(chunk)
        except Exception as error:
            await stream.sound.put(error)

    async def read(self, number: int) -> Speech | Exception | None:
        stream = self._streams.get(number)
        return await stream.unless_closed(stream.sound.get) if stream else None

    async def write(self, number: int, fragment: str | None) -> None:
        """Returns once there was room for it. None ends the text."""
        if stream := self._streams.get(number):
            await stream.unless_closed(lambda: stream.text.put(fragment))

    async def close(self, number: int) -> None:
        for task in self._streams.pop(number).tasks:
            task.cancel()

    async def release_memory_occupation(self, tags: list[str] | None) -> None:
        await off_event_loop(lambda: self._runtime.release(tags))

    async def resume_memory_occupation(self, tags: list[str] | None) -> None:
        await off_event_loop(lambda: self._runtime.resume(tags))

    async def check_weights(self, action: str) -> dict[str, Any]:
        return await off_event_loop(lambda: self._runtime.check_weights(action))

    async def stage_update(self, model: str) -> None:
        self._staged = await off_event_loop(lambda: self._runtime.stage_update(model))

    async def finish_update(self, commit: bool) -> None:
        def finish() -> None:
            try:
                if commit and self._staged:
                    self._runtime.commit_update(self._staged)
            finally:
                self._staged = None
                self._runtime.platform.release_memory()

        await off_event_loop(finish)
