"""The public Engine."""

import contextlib
import os
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import Any, Self, Unpack

from cosyserve.engine.options import Audio, Options, Sound, Text, TextMode
from cosyserve.engine.reader import aread, off_event_loop, read
from cosyserve.engine.request import Request
from cosyserve.engine.runtime import Runtime, clip_bytes
from cosyserve.engine.settings import Settings
from cosyserve.engine.worker import Worker
from cosyserve.models.config import SAMPLE_RATE
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech, join
from cosyserve.voices.info import VoiceInfo


class Engine:
    """A loaded model. Any number of threads and tasks may call it at once; their work is batched."""

    sample_rate = SAMPLE_RATE

    def __init__(
        self,
        model: str | os.PathLike[str] = "starter",
        *,
        device: str = "auto",
        dtype: str = "auto",
        eager: bool = False,
        cache_gb: float | None = None,
        trim_prompt: bool = True,
        flow_steps: int | None = None,
        guided_steps: int | None = None,
        vocoder_backend: str = "auto",
        flow_backend: str = "auto",
        voice_aliases: Mapping[str, str] | None = None,
        max_queue: int | None = None,
        step_timeout: float | None = None,
        drain_timeout: float = 120,
        flow_cache: str = "auto",
        fuse: bool = True,
        guidance_every: int = 1,
    ) -> None:
        settings = Settings(
            model,
            device,
            dtype,
            eager,
            cache_gb,
            trim_prompt,
            flow_steps,
            guided_steps,
            vocoder_backend,
            flow_backend,
            voice_aliases,
            max_queue,
            step_timeout,
            drain_timeout,
            flow_cache,
            fuse,
            guidance_every,
        )
        self._runtime = Runtime(settings)
        self._finalizer = weakref.finalize(self, self._runtime.close)

    @property
    def _worker(self) -> Worker:
        return self._runtime.worker

    @property
    def model(self) -> str:
        """The model's name. Of a folder's path it is only the last part, since servers show it."""
        return self._runtime.model.name

    @property
    def modes(self) -> frozenset[str]:
        """Which of "instructions" and "token_text" the model has."""
        return self._runtime.frontend.modes

    @property
    def voices(self) -> tuple[str, ...]:
        """The built-in voices' names. The first is the default."""
        return self._runtime.voices.names

    @property
    def running(self) -> bool:
        """False once the engine is closed or its loop has died."""
        return self._worker.stopped is None

    def speak(
        self, text: str, voice: str | None = None, *, full_attention: bool = False, **options: Unpack[Options]
    ) -> Speech:
        """The whole utterance. With `full_attention`, the flow sees each segment whole, at a cost in time."""
        return self._whole(self._runtime.request(text, voice, options, live=False, full_attention=full_attention))

    def stream(
        self,
        text: Text,
        voice: str | None = None,
        *,
        text_mode: TextMode = "sentence",
        live: bool = True,
        **options: Unpack[Options],
    ) -> Generator[Speech, None, None]:
        """Chunks as they are made. Bad input raises at once; closing or dropping the generator stops the work.

        The text may be an iterator of fragments, which is read on another thread, and only as they are needed.
        With `live=False` nobody is listening yet: there are no deadlines, and the segments are batched.
        """
        return self._chunks(self._runtime.request(text, voice, options, live, text_mode=text_mode or "sentence"))

    async def aspeak(
        self, text: str, voice: str | None = None, *, full_attention: bool = False, **options: Unpack[Options]
    ) -> Speech:
        request = await off_event_loop(lambda: self._runtime.request(text, voice, options, False, full_attention))
        async with contextlib.aclosing(aread(self._worker, request)) as chunks:
            return join([chunk async for chunk in chunks])

    async def astream(
        self,
        text: Text,
        voice: str | None = None,
        *,
        text_mode: TextMode = "sentence",
        live: bool = True,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Speech, None]:
        """As `stream`, but bad input raises at the first read, and an async iterator runs on this event loop."""
        mode = text_mode or "sentence"
        request = await off_event_loop(lambda: self._runtime.request(text, voice, options, live, text_mode=mode))
        async with contextlib.aclosing(aread(self._worker, request)) as chunks:
            async for chunk in chunks:
                yield chunk

    def convert(self, audio: Audio, voice: str | None = None, **options: Unpack[Sound]) -> Speech:
        """What a clip says, with its timing, in another voice."""
        return self._whole(self._runtime.conversion(audio, voice, options, live=False))

    async def astream_convert(
        self, audio: Audio, voice: str | None = None, **options: Unpack[Sound]
    ) -> AsyncGenerator[Speech, None]:
        request = await off_event_loop(lambda: self._runtime.conversion(audio, voice, options))
        async with contextlib.aclosing(aread(self._worker, request)) as chunks:
            async for chunk in chunks:
                yield chunk

    def add_voice(
        self, name: str, audio: Audio, transcript: str | None = None, consent: str | None = None
    ) -> VoiceInfo:
        """Enrols a clip and stores it for good, in place of any stored voice of that name."""
        info = self._runtime.voices.add(name, clip_bytes(audio, "audio"), transcript, consent)
        self._runtime.note_voices([info])
        return info

    def list_voices(self) -> list[VoiceInfo]:
        """The built-in voices, then the stored ones."""
        return self._runtime.voices.list()

    def get_voice(self, voice: str) -> VoiceInfo:
        return self._runtime.voices.info(voice)

    def remove_voice(self, voice: str) -> None:
        self._runtime.voices.remove(voice)

    def import_voices(self, path: str | os.PathLike[str]) -> list[VoiceInfo]:
        """Stores the voices of upstream's `spk2info.pt`. They have no clip, so they work only with this model."""
        infos = self._runtime.voices.import_upstream(path)
        self._runtime.note_voices(infos)
        return infos

    def release_memory_occupation(self, tags: Iterable[str] | None = None) -> None:
        """Lets the requests under way finish, then frees "weights", "kv_cache" and "cuda_graph", or those named."""
        self._runtime.release(tags)

    def resume_memory_occupation(self, tags: Iterable[str] | None = None) -> None:
        """The weights are read from disk again. It speaks once nothing is released."""
        self._runtime.resume(tags)

    def check_weights(self, action: str) -> dict[str, Any]:
        """Does a "snapshot", "reset_tensors", "compare" or "checksum", and gives the checksums."""
        return self._runtime.check_weights(action)

    def update_weights_from_disk(self, model_path: str | os.PathLike[str]) -> None:
        """Takes the weights of a model of the same sizes, all or nothing."""
        self._runtime.commit_update(self._runtime.stage_update(model_path))
        self._runtime.platform.release_memory()

    def stats(self) -> list[Stats]:
        """For the server's metrics; not public."""
        return [self._runtime.stats()]

    def warm_up(self) -> None:
        """Loads the text front end, enrols the built-in voices and solves their prompts, so that no request has to.

        From then on, stored voices' prompts are solved in the background while no request has work.
        """
        self._runtime.frontend.warm_up()
        for voice in self.voices:
            with contextlib.closing(self.stream("Hello there.", voice, seed=0)) as chunks:
                next(chunks)
        self._runtime.solve_ahead()

    def close(self) -> None:
        """Stops the loop and frees its memory. Requests under way fail with EngineClosedError."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _chunks(self, request: Request) -> Generator[Speech, None, None]:
        yield from read(self._worker, request)  # this frame holds the engine, so a stream keeps it alive

    def _whole(self, request: Request) -> Speech:
        with contextlib.closing(self._chunks(request)) as chunks:
            return join(list(chunks))
