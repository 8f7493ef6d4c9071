"""What runs in a replica's process: an Engine whose requests are read and fed by calls, so back-pressure passes."""

import asyncio
import contextlib
import itertools
import logging
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cosyserve.engine.engine import Engine
from cosyserve.engine.interface import Chunks
from cosyserve.engine.lifecycle import FIRST_VERSION, Weights
from cosyserve.options import EngineOptions
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech
from cosyserve.voices.library import MAX_LOADED
from cosyserve.voices.voice import LoadedVoices, Voice


@dataclass(frozen=True)
class Fragment:
    """Of a text, with the voices that it is the first to name, each under its key."""

    text: str
    voices: dict[str, tuple[str, Voice]]


@dataclass(frozen=True)
class RemoteRequest:
    """A request on its way to a replica. It brings its voices along, so a replica needs no store."""

    source: Any  # a whole text's Fragment, a clip to convert, tokens, or None where text is written later
    voice_key: str
    voice: Voice | None  # None with `ref_audio`
    options: dict[str, Any]
    method: str = "astream"  # the engine's


@dataclass(frozen=True)
class Recipe:
    """What a new replica must be told to be like the others."""

    options: EngineOptions
    lm: str | None = None  # the file of an update that brought the LM alone
    version: str = FIRST_VERSION
    snapshot: dict[str, str] | None = None


@dataclass
class _Pipes:
    """One request's text coming in and its audio going out."""

    text: asyncio.Queue[Fragment | None] = field(default_factory=lambda: asyncio.Queue(1))
    audio: asyncio.Queue[Speech | Exception] = field(default_factory=lambda: asyncio.Queue(1))
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    async def fragments(self, take: Callable[[Fragment], str]) -> AsyncGenerator[str, None]:
        while (fragment := await self.text.get()) is not None:
            yield take(fragment)

    async def unless_closed(self, work: Callable[[], Any]) -> Any:
        self.tasks.add(task := asyncio.create_task(work()))
        await asyncio.wait([task])
        self.tasks.discard(task)
        return None if task.cancelled() else task.result()


class EngineActor:
    def __init__(self) -> None:
        self._pipes: dict[int, _Pipes] = {}
        self._numbers = itertools.count()
        self._voices = LoadedVoices(MAX_LOADED)
        self._staged: Weights | None = None

    async def pid(self) -> int:
        return os.getpid()

    async def start(self, recipe: Recipe) -> None:
        """Apart from the constructor, whose errors Ray would turn into an actor's death."""
        logging.basicConfig(format="%(levelname)s: %(message)s")
        logging.getLogger("cosyserve").setLevel(logging.INFO)
        self._engine = await asyncio.to_thread(Engine, **vars(recipe.options))
        if recipe.lm:
            await self.admin("update_weights_from_disk", recipe.lm)
        await self.admin("update_weight_version", recipe.version)
        self._engine.lifecycle.snapshot = recipe.snapshot

    async def stats(self) -> Stats | None:
        """None once its loop is dead or stuck."""
        return self._engine.stats()[0] if self._engine.running else None

    async def open(self, request: RemoteRequest) -> int:
        number, pipes = next(self._numbers), _Pipes()
        self._pipes[number] = pipes
        pipes.tasks.add(asyncio.create_task(self._speak(request, pipes)))
        return number

    async def _speak(self, request: RemoteRequest, pipes: _Pipes) -> None:
        voice = request.voice and self._voices.keep(request.voice_key, request.voice)
        cast: dict[str, Voice] = {}

        def take(fragment: Fragment) -> str:
            cast.update({name: self._voices.keep(*keyed) for name, keyed in fragment.voices.items()})
            return fragment.text

        source, options = request.source, request.options
        if source is None or isinstance(source, Fragment):
            source, options = take(source) if source else pipes.fragments(take), options | {"cast": cast}
        stream: Callable[..., Chunks] = getattr(self._engine, request.method)
        try:
            async with contextlib.aclosing(stream(source, voice, **options)) as chunks:
                async for chunk in chunks:
                    await pipes.audio.put(chunk)
        except Exception as error:
            await pipes.audio.put(error)

    async def read(self, number: int) -> Speech | Exception | None:
        pipes = self._pipes.get(number)
        return await pipes.unless_closed(pipes.audio.get) if pipes else None

    async def write(self, number: int, fragment: Fragment | None) -> None:
        """Returns once there was room for it. None ends the text."""
        if pipes := self._pipes.get(number):
            await pipes.unless_closed(lambda: pipes.text.put(fragment))

    async def close(self, number: int) -> None:
        for task in self._pipes.pop(number).tasks:
            task.cancel()

    async def release_memory_occupation(self, tags: list[str] | None) -> None:
        await asyncio.to_thread(self._engine.release_memory_occupation, tags)

    async def resume_memory_occupation(self, tags: list[str] | None) -> None:
        await asyncio.to_thread(self._engine.resume_memory_occupation, tags)

    async def check_weights(self, action: str, skip: Sequence[str]) -> dict[str, Any]:
        return await asyncio.to_thread(self._engine.check_weights, action, skip)

    async def admin(self, operation: str, argument: str | None = None) -> None:
        """Any other of the engine's operations."""
        await asyncio.to_thread(getattr(self._engine, operation), *(() if argument is None else (argument,)))

    async def audition(self) -> None:
        await asyncio.to_thread(self._engine.lifecycle.audition)

    # An update in its two halves, so that every replica can check the weights before any takes them.

    async def stage_update(self, model: str, version: str) -> None:
        self._staged = await asyncio.to_thread(self._engine.lifecycle.stage_update, model, version)

    async def finish_update(self, commit: bool) -> None:
        try:
            if commit and self._staged:
                await asyncio.to_thread(self._engine.lifecycle.commit_update, self._staged)
        finally:
            self._staged = None
            await asyncio.to_thread(self._engine.lifecycle.platform.release_memory)
