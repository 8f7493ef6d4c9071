"""The `wyoming` package, with the events that Home Assistant sends, in its order."""

import asyncio

from wyoming.audio import AudioChunk
from wyoming.client import AsyncTcpClient
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice

STREAMED = ["audio-start", "audio-chunk", "audio-stop", "synthesize-stopped"]


def connect(port):
    return AsyncTcpClient("127.0.0.1", port, read_timeout=60)


def whole(text, **voice):
    return [Synthesize(text, SynthesizeVoice(**voice) if voice else None)]


def streamed(*fragments, **voice):
    (again,) = whole("".join(fragments), **voice)
    return [SynthesizeStart(again.voice), *map(SynthesizeChunk, fragments), again, SynthesizeStop()]


async def send(client, events):
    for event in events:
        await client.write_event(event.event())


async def hear(client, until=None):
    """Up to an event of that type, or the end: the types with no repeats, the audio, and the last event's data."""
    kinds, audio, data = [], b"", None
    try:
        while until not in kinds and (event := await client.read_event()):
            kinds, data = kinds if kinds[-1:] == [event.type] else [*kinds, event.type], event.data
            if AudioChunk.is_type(event.type):
                chunk = AudioChunk.from_event(event)
                assert (chunk.rate, chunk.width, chunk.channels) == (24000, 2, 1)
                audio += chunk.audio
    except asyncio.IncompleteReadError:
        kinds.append("cut off")
    return kinds, audio, data


async def ask(port, events, until=None):
    """On a connection of its own, which is then hung up."""
    async with connect(port) as client:
        await send(client, events)
        return await hear(client, until)
