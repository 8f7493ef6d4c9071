"""The `wyoming` package against a real server process, with Whisper listening."""

import asyncio
import re

import pytest

from benchmarks.server import server_process
from tests.clients.test_frameworks import FIRST, LONG_SECONDS, SECOND
from tests.home_assistant import STREAMED, ask, connect, hear, send, streamed, whole
from tests.listening import from_pcm
from tests.serving import FLAGS, LONG

pytestmark = pytest.mark.heavy


def in_words(text):
    return streamed(*re.findall(r"\S+\s*", text), name="john")


def test_it_is_understood_an_interruption_stops_it_and_sigterm_lets_it_finish(cache_home, whisper):
    import jiwer

    async def through_sigterm():
        async with connect(port) as client:
            await send(client, in_words(SECOND))
            _, first, _ = await hear(client, "audio-chunk")
            server.process.terminate()
            kinds, rest, _ = await hear(client, "synthesize-stopped")
            assert kinds[-2:] == STREAMED[-2:]
            return first + rest

    with server_process([*FLAGS, "--wyoming-port", "0", "--api-key", "a-key"]) as server:
        port = int(re.search(r"Wyoming is at tcp://127.0.0.1:(\d+)", server.log())[1])
        _, first, _ = asyncio.run(ask(port, whole(FIRST), "audio-stop"))
        assert asyncio.run(ask(port, in_words(LONG), "audio-chunk"))[1]
        second = asyncio.run(through_sigterm())
        assert server.process.wait(60) == 0
    for said, audio in ((FIRST, first), (SECOND, second)):
        (heard,) = whisper.transcribe([from_pcm(audio)])
        print(f"wyoming: {heard}")
        assert jiwer.wer(*(re.sub(r"[^a-z ]", "", text.lower()) for text in (said, heard))) < 0.3
    assert re.findall(r"outcome=(\w+)", server.log()) == ["complete", "hung_up", "complete"]
    assert sum(map(float, re.findall(r"audio_seconds=(\S+)", server.log()))) < LONG_SECONDS / 5
    assert "don't cover it" in server.log() and "ERROR" not in server.log()
