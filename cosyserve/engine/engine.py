"""The public Engine. Each call is admitted, made into a request by the front end, and given to the worker."""

import asyncio
import contextlib
import inspect
import os
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, Unpack

from cosyserve.audio.shape import Shaper
from cosyserve.engine.admission import Ticket
from cosyserve.engine.delivery import Paced
from cosyserve.engine.interface import (
    BaseEngine,
    Chunks,
    check_action,
    check_pause_mode,
    check_skipped,
    check_tags,
    check_version,
)
from cosyserve.engine.lifecycle import Lifecycle
from cosyserve.engine.loop import Loop
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.options import ClipSource, Options, SoundOptions, Text, TextMode
from cosyserve.frontend.request import Request
from cosyserve.models.config import SAMPLE_RATE
from cosyserve.options import EngineOptions
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech, join
from cosyserve.take import Take, Takes
from cosyserve.voices.info import VoiceInfo
from cosyserve.voices.voice import Voice

P = ParamSpec("P")


def _arguments_of(options: Callable[P, Any]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Shows a dataclass's fields as a constructor's arguments, to type checkers and to help()."""

    def decorate(constructor: Any) -> Any:
        constructor.__signature__ = inspect.signature(vars(options)["__init__"])
        return constructor

    return decorate


def _shaped(shaper: Shaper, chunk: Speech) -> Speech:
    """At the speed and rate that were asked for."""
    speed, samples = (chunk.speed, chunk.samples.copy()) if isinstance(chunk, Paced) else (None, chunk.samples)
    samples = shaper.push(samples, chunk.finish_reason is not None, speed)
    plain = Speech(*(getattr(chunk, field.name) for field in fields(Speech)))
    return replace(plain, samples=samples, sample_rate=shaper.sample_rate)


def _finished(request: Request, version: str, chunk: Speech) -> Speech:
    """What the reader gets of one of the loop's chunks."""
    if not isinstance(chunk, Takes):
        return _shaped(request.shaper, chunk)
    shaper = partial(Shaper, request.shaper.speed, request.shaper.sample_rate)
    takes = [replace(t, speech=t.speech and _shaped(shaper(), t.speech), weight_version=version) for t in chunk.takes]
    return replace(chunk, takes=takes)


class Engine(BaseEngine):
    """A loaded model. Any number of threads and tasks may call it at once; their work is batched."""

    sample_rate = SAMPLE_RATE

    @_arguments_of(EngineOptions)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = EngineOptions(*args, **kwargs)
        super().__init__(options, options.max_queue)
        self.lifecycle = Lifecycle(options)  # not public
        self._shaping = ThreadPoolExecutor(thread_name_prefix="cosyserve-shape")  # made audio can be read after a close
        self._finalizer = weakref.finalize(self, self._home.close, self.lifecycle.close)

    @property
    def frontend(self) -> Frontend:
        return self.lifecycle.frontend

    @property
    def running(self) -> bool:
        return self._home.is_this_one and self.lifecycle.worker.stopped is None

    @property
    def changing(self) -> bool:
        return self.lifecycle.changing or self.lifecycle.paused

    @property
    def weight_version(self) -> str:
        return self.lifecycle.weights.version

    def speak(
        self, text: str, voice: str | None = None, *, full_attention: bool = False, **options: Unpack[Options]
    ) -> Speech:
        """The whole utterance. With `full_attention`, the flow sees each segment whole, at a cost in time."""
        how = {"live": False, "full_attention": full_attention}
        return join(self._read_whole(lambda held: self._speech(held, text, voice, options, **how)))

    def stream(
        self,
        text: Text,
        voice: str | Voice | None = None,
        *,
        text_mode: TextMode = "sentence",
        live: bool = True,
        **options: Unpack[Options],
    ) -> Generator[Speech, None, None]:
        """Chunks as they are made. Bad input raises at once; closing or dropping the generator stops the work.

        The text may be an iterator of fragments, which is read on another thread, and only as they are needed.
        With `live=False` nobody is listening yet: there are no deadlines, and the segments are batched.
        """
        how = {"live": live, "text_mode": text_mode or "sentence"}
        with self.admit() as ticket:
            request = self._prepared(lambda held: self._speech(held, text, voice, options, **how), ticket)
        return self._read(request, None)  # it may never be read, so it holds no place until it is

    async def aspeak(
        self, text: str, voice: str | None = None, *, full_attention: bool = False, **options: Unpack[Options]
    ) -> Speech:
        how = {"live": False, "full_attention": full_attention}
        chunks = self._aread(lambda held: self._speech(held, text, voice, options, **how), None)
        async with contextlib.aclosing(chunks):
            return join([chunk async for chunk in chunks])

    def astream(
        self,
        text: Text,
        voice: str | Voice | None = None,
        *,
        text_mode: TextMode = "sentence",
        live: bool = True,
        ticket: Ticket | None = None,
        **options: Unpack[Options],
    ) -> Chunks:
        """As `stream`, but bad input raises at the first read, and an async iterator runs on this event loop."""
        how = {"live": live, "text_mode": text_mode or "sentence"}
        return self._aread(lambda held: self._speech(held, text, voice, options, **how), ticket)

    def convert(self, audio: ClipSource, voice: str | None = None, **options: Unpack[SoundOptions]) -> Speech:
        """What a clip says, with its timing, in another voice."""
        return join(self._read_whole(lambda held: self._conversion(held, audio, voice, options, live=False)))

    def astream_convert(
        self,
        audio: ClipSource,
        voice: str | Voice | None = None,
        *,
        ticket: Ticket | None = None,
        **options: Unpack[SoundOptions],
    ) -> Chunks:
        return self._aread(lambda held: self._conversion(held, audio, voice, options, live=True), ticket)

    def rollout(
        self, text: str, voice: str | None = None, *, n: int = 1, audio: bool = True, **options: Unpack[Options]
    ) -> list[Take]:
        """`n` takes of a text, all from the same weights, each with its tokens and their log-probabilities."""
        (chunk,) = self._read_whole(lambda held: self._rollout(held, text, voice, options, n, audio))
        assert isinstance(chunk, Takes)
        return chunk.takes

    def astream_rollout(
        self,
        text: str,
        voice: str | Voice | None = None,
        *,
        n: int = 1,
        audio: bool = True,
        ticket: Ticket | None = None,
        **options: Unpack[Options],
    ) -> Chunks:
        return self._aread(lambda held: self._rollout(held, text, voice, options, n, audio), ticket)

    def render(self, tokens: Sequence[int], voice: str | None = None, **options: Unpack[SoundOptions]) -> Speech:
        """The sound of speech tokens, such as a take's."""
        return join(self._read_whole(lambda held: self._rendering(held, tokens, voice, options)))

    def astream_render(
        self,
        tokens: Sequence[int],
        voice: str | Voice | None = None,
        *,
        ticket: Ticket | None = None,
        **options: Unpack[SoundOptions],
    ) -> Chunks:
        return self._aread(lambda held: self._rendering(held, tokens, voice, options), ticket)

    def release_memory_occupation(self, tags: Iterable[str] | None = None) -> None:
        """Lets the requests under way finish, then frees "weights", "kv_cache" and "cuda_graph", or those named."""
        self.lifecycle.release(check_tags(tags))

    def resume_memory_occupation(self, tags: Iterable[str] | None = None) -> None:
        """The weights are read from disk again. It speaks once nothing is released."""
        self.lifecycle.resume(check_tags(tags))

    def check_weights(self, action: str, skip_tensor_list: Sequence[str] | None = None) -> dict[str, Any]:
        """Does a "snapshot", "reset_tensors", "compare" or "checksum", and gives the checksums."""
        check_action(action)
        return self.lifecycle.check_weights(action, check_skipped(skip_tensor_list))

    def update_weights_from_disk(self, model_path: str | os.PathLike[str], weight_version: str | None = None) -> None:
        """Takes the weights of a model of the same sizes, or of its LM alone, all or nothing."""
        try:
            self.lifecycle.update(model_path, self._new_version(weight_version))
        finally:
            if self._home.is_this_one:
                self.lifecycle.platform.release_memory()

    def update_weight_version(self, weight_version: str) -> None:
        self.lifecycle.label(check_version(weight_version))

    def pause_generation(self, mode: str = "retract") -> None:
        """Refuses new requests. Those under way finish first, unless the mode is "abort"."""
        check_pause_mode(mode)
        self.lifecycle.pause(abort=mode == "abort")

    def continue_generation(self) -> None:
        self.lifecycle.unpause()

    def abort_requests(self) -> None:
        """Ends those under way. A rollout gives its takes as far as they have come, and the others fail."""
        self._home.check()
        self.lifecycle.worker.command(Loop.abort)

    def flush_cache(self) -> None:
        """Forgets the LM's kept prefixes and the voices' solved prompts, but for those in use."""
        self._home.check()
        self.lifecycle.worker.command(Loop.flush)

    def stats(self) -> list[Stats]:
        waiting = len(self._admission.held)  # first, so that a request that begins just now isn't missed by both
        return [self._admission.added_to(self.lifecycle.worker.stats(), waiting)]

    def warm_up(self) -> None:
        """Loads the text front end, enrols the built-in voices and solves their prompts, so that no request has to.

        From then on, stored voices' prompts are solved in the background while no request has work.
        """
        self.frontend.warm_up()
        for voice in self.voices:
            with contextlib.closing(self.stream("Hello there.", voice, seed=0)) as chunks:
                next(chunks)
        self.lifecycle.keep_prompts_warm()

    def close(self) -> None:
        """Stops the loop and frees its memory. Requests under way fail with EngineClosedError."""
        self._finalizer()
        super().close()

    def _check_available(self) -> None:
        self.lifecycle.worker.check_available()

    def _waits(self, tickets: Sequence[float]) -> list[float]:
        return self.lifecycle.worker.scheduler.waits(tickets)

    def _voices_stored(self, infos: list[VoiceInfo]) -> None:
        self.lifecycle.warm_prompts([info.id for info in infos])

    def _speech(self, ticket: Ticket, text: Text, voice: str | Voice | None, options: Options, **how: Any) -> Request:
        if not isinstance(text, str):
            self._admission.check_room(self.lifecycle.worker.count_awaiting_text(), "streams that wait for more text")
        pages, share = self.lifecycle.limits.flow_pages, self.lifecycle.worker.scheduler.page_share
        request = self.frontend.speech_request(text, voice, options, ticket.check_wanted, pages, share, **how)
        return replace(request, heads=self.lifecycle.heads()) if request.timed else request

    def _conversion(
        self, ticket: Ticket, audio: ClipSource, voice: str | Voice | None, options: SoundOptions, live: bool
    ) -> Request:
        pages = self.lifecycle.limits.flow_pages
        return self.frontend.conversion_request(audio, voice, options, ticket.check_wanted, pages, live=live)

    def _rollout(
        self, ticket: Ticket, text: str, voice: str | Voice | None, options: Options, n: int, audio: bool
    ) -> Request:
        pages = self.lifecycle.limits.flow_pages
        return self.frontend.rollout_request(text, voice, options, ticket.check_wanted, pages, n, audio)

    def _rendering(
        self, ticket: Ticket, tokens: Sequence[int], voice: str | Voice | None, options: SoundOptions
    ) -> Request:
        pages = self.lifecycle.limits.flow_pages
        return self.frontend.rendering_request(tokens, voice, options, ticket.check_wanted, pages)

    def _prepared(self, prepare: Callable[[Ticket], Request], ticket: Ticket) -> Request:
        """Made again if an update came meanwhile, since its voice was enrolled for the old model."""
        while True:
            frontend, request = self.frontend, prepare(ticket)
            if frontend is self.frontend:
                return request

    def _read(self, request: Request, ticket: Ticket | None) -> Generator[Speech, None, None]:
        """This frame holds the engine, so a stream keeps it alive."""
        if request.streamed_text:
            request.streamed_text.warn_if_blocking_its_loop()
        worker, offset = self.lifecycle.worker, 0
        with ticket or self.admit() as held, contextlib.closing(worker.stream(request, held.release)) as chunks:
            for chunk in chunks:
                ready = replace(_finished(request, worker.version, chunk), offset=offset)
                offset += len(ready.samples)
                yield ready
                self._home.check()

    def _read_whole(self, prepare: Callable[[Ticket], Request]) -> list[Speech]:
        with self.admit() as ticket, contextlib.closing(self._read(self._prepared(prepare, ticket), ticket)) as chunks:
            return list(chunks)

    async def _aread(self, prepare: Callable[[Ticket], Request], ticket: Ticket | None) -> Chunks:
        with ticket or self.admit() as held:
            request = await held.run(self._preparing, partial(self._prepared, prepare, held))
            as_made = request.shaper.speed == 1 and request.shaper.sample_rate == SAMPLE_RATE and not request.rollout
            text = request.streamed_text.on_this_event_loop() if request.streamed_text else contextlib.nullcontext()
            worker, offset = self.lifecycle.worker, 0
            async with text, contextlib.aclosing(worker.astream(request, held.release)) as chunks:
                async for chunk in chunks:
                    as_made = as_made and not isinstance(chunk, Paced)  # the shaper may then hold some of it back
                    finish = partial(_finished, request, worker.version, chunk)
                    ready = chunk if as_made else await asyncio.wrap_future(self._shaping.submit(finish))
                    yield replace(ready, offset=offset)
                    offset += len(ready.samples)
