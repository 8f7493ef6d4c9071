"""A group of replicas with an Engine's face. Voices are enrolled and stored here, and travel with each request."""

import contextlib
import hashlib
import os
import uuid
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from cosyserve.cluster.actor import Order
from cosyserve.cluster.cell import Cell
from cosyserve.cluster.group import Group
from cosyserve.cluster.keeper import Keeper
from cosyserve.cluster.placement import connected, spawner
from cosyserve.cluster.relay import Tape, from_engine, relay
from cosyserve.engine.model import Model
from cosyserve.engine.reader import off_event_loop
from cosyserve.engine.settings import Settings
from cosyserve.scheduler.stats import Counters, Stats
from cosyserve.speech import Speech
from cosyserve.voices.info import VoiceInfo
from cosyserve.voices.voice import Voice


def _portable(model: str | os.PathLike[str]) -> str:
    """A replica's working directory need not be this one."""
    folder = Path(model).expanduser()
    return str(folder.absolute()) if model not in ("starter", "seeded") and folder.is_dir() else os.fspath(model)


class Replicas:
    def __init__(self, settings: Settings, count: int, address: str | None, gpus: float, needs_offload: bool) -> None:
        self._settings = settings = replace(settings, model=_portable(settings.model))
        self._model = Model(settings.model, settings)
        self._keys: weakref.WeakKeyDictionary[Voice, str] = weakref.WeakKeyDictionary()
        with contextlib.ExitStack() as stack:
            spawn = spawner(count, settings.device, gpus, stack.enter_context(connected(address)))
            self.group = Group([Cell(index, spawn) for index in range(count)], needs_offload)
            self._keeper = Keeper(self.group, settings, self._warm_up)
            stack.callback(self._keeper.close)
            self._keeper.run(self._keeper.start())
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return bool(self.group.allocated)

    @property
    def model(self) -> str:
        return self._model.name

    @property
    def modes(self) -> frozenset[str]:
        return self._model.frontend.modes

    @property
    def voices(self) -> tuple[str, ...]:
        return self._model.voices.names

    def stats(self) -> list[Stats]:
        return [replace(cell.stats or Stats(Counters()), requests=cell.load) for cell in self.group.cells]

    def _order(self, source: str | bytes | None, voice: str | None, options: dict[str, Any], converts: bool) -> Order:
        if (clip := options.get("ref_audio")) is not None:
            return Order(source, converts, hashlib.sha256(clip).hexdigest(), None, options)
        found = self._model.voices.get(voice)
        return Order(source, converts, self._keys.setdefault(found, uuid.uuid4().hex), found, options)

    async def _warm_up(self, cell: Cell, engine: Any) -> None:
        for name in self.voices:
            order = await off_event_loop(lambda name=name: self._order("Hello there.", name, {"seed": 0}, False))  # type: ignore[misc]
            async with contextlib.aclosing(from_engine(cell, engine, order)) as chunks:
                await anext(chunks)

    async def _stream(
        self, source: str | bytes | None, tape: Tape | None, voice: str | None, options: dict[str, Any], converts: bool
    ) -> AsyncGenerator[Speech, None]:
        order = await off_event_loop(lambda: self._order(source, voice, options, converts))
        try:
            async with contextlib.aclosing(relay(self.group, order, tape)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            if tape:
                tape.close()

    def astream(
        self, text: str | AsyncIterable[str], voice: str | None = None, **options: Any
    ) -> AsyncGenerator[Speech, None]:
        source, tape = (text, None) if isinstance(text, str) else (None, Tape(text))
        return self._stream(source, tape, voice, options, False)

    def astream_convert(self, audio: bytes, voice: str | None = None, **options: Any) -> AsyncGenerator[Speech, None]:
        return self._stream(audio, None, voice, options, True)

    def add_voice(self, name: str, audio: bytes, transcript: str | None, consent: str | None) -> VoiceInfo:
        return self._model.voices.add(name, audio, transcript, consent)

    def list_voices(self) -> list[VoiceInfo]:
        return self._model.voices.list()

    def get_voice(self, voice: str) -> VoiceInfo:
        return self._model.voices.info(voice)

    def remove_voice(self, voice: str) -> None:
        self._model.voices.remove(voice)

    def release_memory_occupation(self, tags: Iterable[str] | None) -> dict[str, Any]:
        return self._keeper.run(self._keeper.release(tags))

    def resume_memory_occupation(self, tags: Iterable[str] | None) -> dict[str, Any]:
        return self._keeper.run(self._keeper.resume(tags))

    def check_weights(self, action: str) -> dict[str, Any]:
        return self._keeper.run(self._keeper.check_weights(action))

    def update_weights_from_disk(self, model_path: str) -> dict[str, Any]:
        model = Model(_portable(model_path), self._settings)
        answers = self._keeper.run(self._keeper.update(_portable(model_path)))
        self._model, old = model, self._model
        old.voices.close()
        return answers
