"""Keys, limits, admission and turns with no HTTP: a whole protocol of lines over plain TCP."""

import asyncio
import base64
import contextlib
import socket
from functools import partial

import pytest

from cosyserve import CosyserveError, Engine
from cosyserve.server import limits
from cosyserve.server.access import check_key
from cosyserve.server.conversation import Cleared, Control, Conversation, Ended, Flushed, Notice
from cosyserve.server.encoding import EncodedChunk
from cosyserve.server.record import recorded
from cosyserve.server.settings import ServerSettings
from tests.serving import LONG, pcm_of
from tests.support import wait_until


async def line_protocol(engine, settings, reader, writer):
    """The first line is `KEY VOICE`. Then come `say TEXT`, `flush`, `clear` and `close`."""

    async def commands():
        async for line in reader:
            word, _, text = line.decode().removesuffix("\n").partition(" ")
            yield text if word == "say" else Control.__members__.get(word.upper(), Notice("unknown", word))

    async def send(event):
        match event:
            case EncodedChunk(data=data):
                line = f"audio {base64.b64encode(data).decode()}"
            case Flushed(number) | Cleared(number):
                line = f"{type(event).__name__.lower()} {number}"
            case Notice(code):
                line = f"notice {code}"
            case Ended(reason, error):
                line = f"ended {type(error).__name__ if error else 'well'} {reason}"
        writer.write(f"{line.strip()}\n".encode())
        try:
            await writer.drain()
        except ConnectionError:
            raise limits.HungUpError from None

    with contextlib.closing(writer), recorded("TCP", "lines", writer.get_extra_info("peername")[0]) as record:
        key, voice = (await reader.readline()).decode().split()
        conversation = Conversation(engine, settings, record, send, voice, seed=1)
        try:
            check_key(settings, key)
            await conversation.check()
        except CosyserveError as error:
            return await send(Ended(str(error), error))
        return await conversation.run(commands())


class Caller:
    def __init__(self, port, greeting="sesame john"):
        self.link = socket.create_connection(("127.0.0.1", port), 60)
        self.lines = self.link.makefile()
        self.send(greeting)

    def send(self, *lines):
        self.link.sendall("".join(f"{line}\n" for line in lines).encode())

    def hear(self):
        """The audio up to the next other line, and that line."""
        audio = b""
        while (line := self.lines.readline()).startswith("audio "):
            audio += base64.b64decode(line.removeprefix("audio "))
        return audio, line.strip()

    def close(self):
        self.lines.close()
        self.link.close()


@pytest.fixture(scope="module")
def engine():
    with Engine(device="cpu", dtype="float32", max_queue=1) as engine:
        yield engine


@pytest.fixture
def call(engine, caplog):
    """Runs `script(caller)` on a thread, against the protocol."""
    caplog.set_level("INFO", "cosyserve")

    async def serve(script, greeting, settings):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 14)  # so that a stall soon shows
            async with await asyncio.start_server(partial(line_protocol, engine, settings), sock=listener):
                with contextlib.closing(Caller(listener.getsockname()[1], greeting)) as caller:
                    result = await asyncio.to_thread(script, caller)
                await asyncio.to_thread(wait_until, lambda: "outcome=" in caplog.text and not under_way(engine))
                return result

    def call(script, greeting="sesame john", **settings):
        caplog.clear()
        return asyncio.run(serve(script, greeting, ServerSettings(api_key="sesame", **settings)))

    return call


def under_way(engine):
    return engine.stats()[0].requests


def test_speak_interrupt_and_speak_again(call, engine, caplog):
    def script(caller):
        caller.send("say It costs $1", "say 2.", "flush")
        first = caller.hear()
        caller.send(f"say {LONG}")
        assert caller.lines.readline().startswith("audio ")
        caller.send("clear")
        assert caller.hear()[1] == "cleared 0"
        caller.send("sing", "say Yes.", "close")
        return first, caller.hear(), caller.hear()

    heard = call(script)
    first, last = (pcm_of(engine.stream(text, "john", seed=1)) for text in ("It costs $12.", "Yes."))
    assert heard == ((first, "flushed 0"), (b"", "notice unknown"), (last, "ended well"))
    assert "TCP lines" in caplog.text
    assert "outcome=complete" in caplog.text


@pytest.mark.parametrize(("greeting", "error"), [("guess john", "WrongKey"), ("sesame nobody", "VoiceNotFound")])
def test_a_wrong_key_or_voice_is_refused(call, greeting, error):
    assert call(Caller.hear, greeting)[1].startswith(f"ended {error}Error")


def test_an_open_turn_holds_a_place_and_a_hang_up_frees_it(call, engine, caplog):
    def script(caller):
        caller.send("say Good", "sing")
        assert caller.hear()[1] == "notice unknown"
        wait_until(lambda: engine.stats()[0].queued)
        with contextlib.closing(Caller(caller.link.getpeername()[1])) as second:
            return second.hear()[1]

    assert call(script).startswith("ended OverloadedError")
    assert "outcome=hung_up" in caplog.text


def test_waiting_text_is_bounded(call, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_CHARACTERS", 10)
    _, line = call(lambda caller: caller.send("say Hello", "say  there") or caller.hear())
    assert line.startswith("ended InvalidRequestError More than the limit of 10 characters")


def test_a_turn_left_open_is_spoken_and_an_idle_line_closed(call, engine):
    heard = call(lambda c: c.send("say Hello") or [c.hear(), c.hear()], stall_timeout=0.5, idle_timeout=2)
    expected = pcm_of(engine.stream("Hello", "john", seed=1))
    assert heard == [(b"", "notice flush_timeout"), (expected, "ended well No text came for 2 s.")]


def test_a_caller_that_stops_reading_is_dropped(call, caplog):
    def script(caller):
        caller.send(f"say {LONG}", "flush")
        wait_until(lambda: "outcome=" in caplog.text)

    call(script, stall_timeout=0.3)
    assert "outcome=stalled" in caplog.text
