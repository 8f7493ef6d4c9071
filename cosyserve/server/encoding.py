"""An engine's chunks as the bytes of an audio format.

Codecs run on the event loop's default threads. Nothing slow may be put there: audio would wait behind it.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

import numpy as np

from cosyserve.audio.clips import Samples
from cosyserve.audio.encode import Encoder, WavEncoder
from cosyserve.engine.interface import Chunks
from cosyserve.speech import Speech

LEAD_SECONDS = 0.2  # enough for every codec to give its first frames


@dataclass(frozen=True)
class EncodedChunk:
    chunk: Speech
    data: bytes  # a codec holds some of each chunk back until the next


async def encoded(chunks: Chunks, encoder: Encoder) -> AsyncGenerator[EncodedChunk, None]:
    """Closing it closes `chunks`."""

    def encode(chunk: Speech) -> EncodedChunk:
        return EncodedChunk(chunk, encoder.encode(chunk.samples) + (encoder.finish() if chunk.finish_reason else b""))

    async with contextlib.aclosing(chunks):
        if type(encoder) in (Encoder, WavEncoder):  # a cast, which takes less time than the hand-over to a thread
            async for chunk in chunks:
                yield encode(chunk)
            return
        ready = asyncio.get_running_loop().run_in_executor(None, encoder.prepare)  # while the engine works
        first = await anext(chunks)
        await ready
        lead = int(LEAD_SECONDS * first.sample_rate)  # on its way while the rest is encoded
        head = replace(first, samples=first.samples[:lead], tokens=[], finish_reason=None, segments=[])
        yield await asyncio.to_thread(encode, head)
        tail = replace(first, samples=first.samples[lead:], offset=first.offset + len(head.samples))
        yield await asyncio.to_thread(encode, replace(tail, skipped=[], words=[], marks=[], faults=[]))
        async for chunk in chunks:
            yield await asyncio.to_thread(encode, chunk)


class Track:
    """Several turns as one stream of a format, with one header and no gaps but its own."""

    def __init__(self, encoder: Encoder, rate: int) -> None:
        self._encoder, self._rate, self._samples = encoder, rate, 0

    def start_of(self, chunk: Speech) -> float:
        """When the turn of the chunk that is added next began, in seconds."""
        return (self._samples - chunk.offset) / self._rate

    async def add(self, samples: Samples) -> bytes:
        self._samples += len(samples)
        return await asyncio.to_thread(self._encoder.encode, samples)

    async def pause(self) -> bytes:
        """It parts two turns, and brings out the sound that a codec holds back."""
        return await self.add(np.zeros(int(LEAD_SECONDS * self._rate), np.float32))

    async def finish(self) -> bytes:
        return await asyncio.to_thread(self._encoder.finish) if self._samples else b""
