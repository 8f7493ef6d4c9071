"""The public Engine."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import AsyncGenerator, Generator
from typing import Self, Unpack

from cosyserve.engine.request import Request
from cosyserve.engine.runtime import Runtime, Sampling
from cosyserve.engine.settings import Settings
from cosyserve.engine.speech import Speech, join
from cosyserve.models.config import SAMPLE_RATE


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
    ) -> None:
        settings = Settings(
            model, device, dtype, eager, cache_gb, trim_prompt, flow_steps, guided_steps, vocoder_backend, flow_backend
        )
        self._runtime = Runtime(settings)
        self._worker = self._runtime.worker
        self._finalizer = weakref.finalize(self, self._runtime.close)

    @property
    def voices(self) -> tuple[str, ...]:
        """The built-in voices' names. The first is the default."""
        return self._runtime.voices.names

    @property
    def running(self) -> bool:
        """False once the engine is closed or its loop has died."""
        return self._worker.stopped is None

    def speak(
        self, text: str, voice: str | None = None, *, full_attention: bool = False, **sampling: Unpack[Sampling]
    ) -> Speech:
        """The whole utterance. With `full_attention`, the flow sees each segment whole, at a cost in time."""
        request = self._runtime.request(text, voice, sampling, live=False, full_attention=full_attention)
        with contextlib.closing(self._chunks(request)) as chunks:
            return join(list(chunks))

    def stream(
        self, text: str, voice: str | None = None, **sampling: Unpack[Sampling]
    ) -> Generator[Speech, None, None]:
        """Chunks as they are made. Bad input raises at once; closing or dropping the generator stops the work."""
        return self._chunks(self._runtime.request(text, voice, sampling))

    async def aspeak(
        self, text: str, voice: str | None = None, *, full_attention: bool = False, **sampling: Unpack[Sampling]
    ) -> Speech:
        request = await asyncio.to_thread(self._runtime.request, text, voice, sampling, False, full_attention)
        async with contextlib.aclosing(self._worker.astream(request)) as chunks:
            return join([chunk async for chunk in chunks])

    async def astream(
        self, text: str, voice: str | None = None, **sampling: Unpack[Sampling]
    ) -> AsyncGenerator[Speech, None]:
        """As `stream`, but bad input raises at the first read."""
        request = await asyncio.to_thread(self._runtime.request, text, voice, sampling)
        async with contextlib.aclosing(self._worker.astream(request)) as chunks:
            async for chunk in chunks:
                yield chunk

    def warm_up(self) -> None:
        """Enrols the built-in voices and solves their prompts, so that no request has to."""
        for voice in self.voices:
            with contextlib.closing(self.stream("Hello there.", voice, seed=0)) as chunks:
                next(chunks)

    def close(self) -> None:
        """Stops the loop and frees its memory. Requests under way fail with EngineClosedError."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _chunks(self, request: Request) -> Generator[Speech, None, None]:
        yield from self._worker.stream(request)  # this frame holds the engine, so a stream keeps it alive
