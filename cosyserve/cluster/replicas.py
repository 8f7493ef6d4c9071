"""The engine's interface over a group of replicas. Voices are enrolled and stored here, and travel with requests."""

import asyncio
import contextlib
import hashlib
import os
import uuid
import weakref
from collections.abc import AsyncIterable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from cosyserve.audio.decode import check_bytes
from cosyserve.cluster.actor import RemoteRequest
from cosyserve.cluster.casting import Casting
from cosyserve.cluster.cell import Cell
from cosyserve.cluster.group import Group
from cosyserve.cluster.placement import connected, spawner
from cosyserve.cluster.relay import NONE_ALIVE, ReplayableText, from_engine, relay
from cosyserve.cluster.supervisor import Supervisor
from cosyserve.engine.admission import Ticket
from cosyserve.engine.interface import BaseEngine, Chunks, check_action, check_pause_mode, check_skipped, check_version
from cosyserve.errors import EngineUnavailableError
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.options import check_string, clip_bytes
from cosyserve.models.checkpoint import lm_alone, local_path
from cosyserve.options import EngineOptions
from cosyserve.scheduler.stats import Counters, Stats
from cosyserve.text import MAX_CHARACTERS
from cosyserve.voices.enrol import CheckWanted, always_wanted
from cosyserve.voices.voice import Voice

Source = str | AsyncIterable[str] | bytes | Sequence[int]  # a text, a clip to convert, or tokens


def _portable(model: str | os.PathLike[str]) -> str:
    """A replica's working directory need not be this one."""
    return os.fspath(local_path(model) or model)


class Replicas(BaseEngine):
    """Its queue has as many places as the replicas' together. A request holds one until its first audio is back."""

    def __init__(
        self, options: EngineOptions, count: int, address: str | None, gpus: float, needs_offload: bool
    ) -> None:
        options = replace(options, model=_portable(options.model), base_model=_portable(options.base_model))
        super().__init__(options, options.max_queue and options.max_queue * count)
        self._frontend = Frontend.open(options.model, options)
        self._keys: weakref.WeakKeyDictionary[Voice, str] = weakref.WeakKeyDictionary()
        self._relayed: set[Ticket] = set()  # of the requests that a replica counts
        with contextlib.ExitStack() as stack:
            spawn = spawner(count, options.device, gpus, stack.enter_context(connected(address)))
            self.group = Group([Cell(index, spawn) for index in range(count)], needs_offload)
            self._supervisor = Supervisor(self.group, options, self._warm_up)
            stack.callback(self._supervisor.close)
            self._supervisor.run(self._supervisor.start())
            self._cluster = stack.pop_all()

    @property
    def frontend(self) -> Frontend:
        return self._frontend

    @property
    def running(self) -> bool:
        return bool(self.group.allocated)

    @property
    def changing(self) -> bool:
        return self._supervisor.changing or self._supervisor.paused

    @property
    def weight_version(self) -> str:
        return self._supervisor.recipe.version

    def stats(self) -> list[Stats]:
        """What waits or was refused before it reached a replica counts as the first one's."""
        first, *rest = (replace(cell.stats or Stats(Counters()), requests=cell.load) for cell in self.group.cells)
        return [self._admission.added_to(first, len(self._admission.held - self._relayed)), *rest]

    def astream(
        self, text: str | AsyncIterable[str], voice: str | None = None, *, ticket: Ticket | None = None, **options: Any
    ) -> Chunks:
        return self._stream("astream", text, voice, options, ticket)

    def astream_convert(
        self, audio: bytes, voice: str | None = None, *, ticket: Ticket | None = None, **options: Any
    ) -> Chunks:
        return self._stream("astream_convert", audio, voice, options, ticket)

    def astream_rollout(
        self, text: str, voice: str | None = None, *, ticket: Ticket | None = None, **options: Any
    ) -> Chunks:
        return self._stream("astream_rollout", text, voice, options, ticket)

    def astream_render(
        self, tokens: Sequence[int], voice: str | None = None, *, ticket: Ticket | None = None, **options: Any
    ) -> Chunks:
        return self._stream("astream_render", tokens, voice, options, ticket)

    def release_memory_occupation(self, tags: Iterable[str] | None = None) -> dict[str, Any]:
        return self._supervisor.run(self._supervisor.release(tags))

    def resume_memory_occupation(self, tags: Iterable[str] | None = None) -> dict[str, Any]:
        return self._supervisor.run(self._supervisor.resume(tags))

    def check_weights(self, action: str, skip_tensor_list: Sequence[str] | None = None) -> dict[str, Any]:
        check_action(action)
        return self._supervisor.run(self._supervisor.check_weights(action, check_skipped(skip_tensor_list)))

    def update_weights_from_disk(
        self, model_path: str | os.PathLike[str], weight_version: str | None = None
    ) -> dict[str, Any]:
        model, version = _portable(model_path), self._new_version(weight_version)
        if lm_alone(model):
            return self._supervisor.run(self._supervisor.update(model, version, lm_alone=True))
        frontend = Frontend.open(model, self.options)
        answers = self._supervisor.run(self._supervisor.update(model, version))
        self._frontend, old = frontend, self._frontend
        old.voices.close()
        return answers

    def update_weight_version(self, weight_version: str) -> dict[str, Any]:
        return self._supervisor.run(self._supervisor.label(check_version(weight_version)))

    def pause_generation(self, mode: str = "retract") -> dict[str, Any]:
        check_pause_mode(mode)
        return self._supervisor.run(self._supervisor.pause(mode))

    def continue_generation(self) -> dict[str, Any]:
        return self._supervisor.run(self._supervisor.unpause())

    def abort_requests(self) -> dict[str, Any]:
        return self._supervisor.run(self._supervisor.tell_each("abort_requests"))

    def flush_cache(self) -> dict[str, Any]:
        return self._supervisor.run(self._supervisor.tell_each("flush_cache"))

    def close(self) -> None:
        self._home.close(self._cluster.close)
        super().close()

    def _check_available(self) -> None:
        if refusal := self._supervisor.refusal or ("" if self.running else NONE_ALIVE):
            raise EngineUnavailableError(refusal)

    def _request(self, given: Source, voice: str | None, options: dict[str, Any], check: CheckWanted) -> RemoteRequest:
        source: Any = None if isinstance(given, AsyncIterable) else given
        if isinstance(given, str):
            source = Casting(self._keyed).fragment(check_string(given, "text", MAX_CHARACTERS, "The text"))
        if options.get("ref_audio") is not None:
            clip = clip_bytes(options["ref_audio"], "ref_audio")
            check_bytes(clip, "ref_audio")
            return RemoteRequest(source, hashlib.sha256(clip).hexdigest(), None, options | {"ref_audio": clip})
        return RemoteRequest(source, *self._keyed(voice, check), options)

    def _keyed(self, voice: str | None, check: CheckWanted = always_wanted) -> tuple[str, Voice]:
        found = self._frontend.voices.get(voice, check)
        return self._keys.setdefault(found, uuid.uuid4().hex), found

    async def _warm_up(self, cell: Cell, engine: Any) -> None:
        for name in self.voices:
            request = await asyncio.to_thread(self._request, "Hello there.", name, {"seed": 0}, always_wanted)
            async with contextlib.aclosing(from_engine(cell, engine, request)) as chunks:
                await anext(chunks)

    async def _stream(
        self, method: str, given: Source, voice: str | None, options: dict[str, Any], ticket: Ticket | None
    ) -> Chunks:
        with ticket or self.admit() as held:
            request = await held.run(self._preparing, lambda: self._request(given, voice, options, held.check_wanted))
            streamed = (
                ReplayableText(Casting(self._keyed).fragments(given, self._preparing))
                if isinstance(given, AsyncIterable)
                else None
            )
            self._relayed.add(held)
            try:
                async with contextlib.aclosing(relay(self.group, replace(request, method=method), streamed)) as chunks:
                    async for chunk in chunks:
                        held.release()
                        yield chunk
            finally:
                self._relayed.discard(held)
                if streamed:
                    streamed.close()
