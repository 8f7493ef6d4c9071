"""Wyoming, with the real package. Only whole speech ends in `audio-stop`; all else ends in `error` and a close."""

import asyncio
import contextlib
import importlib.util
import json
import socket
from functools import partial

import pytest
from wyoming.event import read_event
from wyoming.info import Describe, Info, SelectProgram
from wyoming.ping import Ping
from wyoming.tts import SynthesizeChunk, SynthesizeStart, SynthesizeStop

from cosyserve.cli.commands.serve import warn_of_wyoming
from cosyserve.cli.main import main
from cosyserve.errors import GenerationError, OverloadedError
from cosyserve.server import drain, limits
from cosyserve.server.conversation import Conversation
from cosyserve.server.encoding import EncodedChunk
from cosyserve.server.protocols import wyoming
from cosyserve.server.settings import ServerSettings
from tests.home_assistant import STREAMED, ask, connect, hear, send, streamed, whole
from tests.serving import CLIP, LONG, left_unread, narrow_connection, pcm_of, served
from tests.support import is_idle, loop_of, wait_until

PING = b'{"type": "ping"}\n'


@contextlib.contextmanager
def both(engine, **settings):
    """Wyoming's port, and an HTTP client of the same server."""
    with socket.create_server(("127.0.0.1", 0)) as listener, served(engine, listener, **settings) as http:
        yield listener.getsockname()[1], http


@pytest.fixture(scope="module")
def port(engine):
    with both(engine, api_key="for-http-only") as (port, _):
        yield port


@pytest.fixture(autouse=True)
def log(caplog):
    caplog.set_level("INFO", "cosyserve")


@pytest.fixture
def seeded(monkeypatch):
    monkeypatch.setattr(wyoming, "Conversation", partial(Conversation, seed=1))


@contextlib.contextmanager
def raw(port, data=b""):
    with socket.create_connection(("127.0.0.1", port), 60) as link, link.makefile("rwb") as file:
        link.sendall(data)
        yield file


def last_words(file):
    """The error that is all that is left to read."""
    (event,) = iter(partial(read_event, file), None)
    assert event.type == "error"
    return event.data


def program_at(port):
    async def describe():
        async with connect(port) as client:
            await send(client, [SelectProgram("cosyserve"), Describe()])
            return Info.from_event(await client.read_event())

    (program,) = asyncio.run(describe()).tts
    assert program.installed and program.supports_synthesize_streaming and all(v.installed for v in program.voices)
    return {voice.name: voice.languages for voice in program.voices}


def test_describe_lists_the_voices_of_the_moment(port, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert program_at(port) == {"ljspeech": ["en"], "john": ["en"]}
    engine.add_voice("Zoë", CLIP)
    assert list(program_at(port)) == ["ljspeech", "john", "Zoë"]


def test_japanese_is_offered_only_with_its_dictionary(small_engine, monkeypatch):
    find = importlib.util.find_spec
    with both(small_engine) as (port, _):
        for found, extra in ((None, set()), (object(), {"ja"})):
            monkeypatch.setattr(
                importlib.util,
                "find_spec",
                lambda name, *a, found=found: found if name == "pyopenjtalk" else find(name, *a),
            )
            assert set(program_at(port)["synthetic"]) == {"en", "zh", "ko", "de", "es", "fr", "it", "ru"} | extra


def test_utterances_are_spoken_once_each_and_in_order(port, engine, seeded, caplog):
    async def talk():
        async with connect(port) as client:
            await send(client, [*whole("No."), *streamed("Ye", "", "s.", name="john"), *streamed()])
            return [(await hear(client, end))[:2] for end in ("audio-stop", *["synthesize-stopped"] * 2)]

    assert asyncio.run(talk()) == [
        (STREAMED[:3], pcm_of(engine.stream("No.", seed=1))),
        (STREAMED, pcm_of(engine.stream("Yes.", "john", seed=1))),
        (["audio-start", "audio-stop", "synthesize-stopped"], b""),
    ]
    wait_until(lambda: "Wyoming / " in caplog.text and "outcome=complete" in caplog.text)


@pytest.mark.parametrize("events", [whole(LONG), streamed(LONG)[:2]], ids=["whole", "open stream"])
def test_a_ping_is_answered_in_mid_speech_and_a_hang_up_stops_the_work(port, engine, caplog, events):
    async def interrupt():
        async with connect(port) as client:
            await send(client, events)
            await hear(client, "audio-chunk")
            await send(client, [Ping("there?")])
            assert (await hear(client, "pong"))[2] == {"text": "there?"}
            assert not is_idle(loop_of(engine))

    asyncio.run(interrupt())
    wait_until(lambda: is_idle(loop_of(engine)) and "outcome=hung_up" in caplog.text)


def test_skipped_text_is_logged_and_the_rest_is_spoken(port, caplog):
    assert asyncio.run(ask(port, streamed("Hi 你好."), "synthesize-stopped"))[0] == STREAMED
    assert "skipped_text" in caplog.text and "你好" not in caplog.text


@pytest.mark.parametrize(
    ("events", "complaint"),
    [
        (whole("Hi.", name="nobody"), "nobody"),
        (streamed(*["Still sending. "] * 3000, name="nobody"), "nobody"),  # a reset would destroy the answer
        (whole("Hi.", language="klingon"), "klingon"),
        (whole(""), "empty"),
        (whole(5), "text must be a string"),
        (whole("a" * 200_001), "200,000"),
        ([SynthesizeChunk("Hi.")], "out of order"),
        ([SynthesizeStop()], "out of order"),
        ([SynthesizeStart()] * 2, "out of order"),
    ],
)
def test_a_bad_request_gets_an_error_and_a_close(port, events, complaint):
    kinds, _, error = asyncio.run(ask(port, events))
    assert kinds == ["error"] + ["cut off"] * isinstance(events[0], SynthesizeStart)
    assert complaint in error["text"]


def line(**header):
    return json.dumps({"type": "synthesize"} | header).encode() + b"\n"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        pytest.param(b"POST / HTTP/1.1\r\nHost: x\r\n\r\n" + PING, "not HTTP", id="a page's request"),
        pytest.param(b"[" * 50_000 + b"\n", "not HTTP", id="deep"),
        pytest.param(b" " * 70_000, "65,536 bytes", id="long line"),
        (line(type=[]), "not HTTP"),
        (line(data_length=(4 << 20) + 1), "data_length"),
        (line(data_length="1"), "data_length"),
        (line(payload_length=1 << 40), "payload_length"),
        (line(payload_length=-1), "payload_length"),
        (line(data_length=2) + b"\xff\xff", "data must be"),
        pytest.param(line(data_length=300_000) + b"[" * 300_000, "brackets", id="many values"),
        (line(data={"text": "Hi.", "voice": "john"}), "voice must be"),
    ],
)
def test_a_bad_event_ends_the_connection_before_more_is_read(port, data, complaint):
    with raw(port, data) as file:
        assert complaint in last_words(file)["text"]


@pytest.mark.parametrize(("text", "count"), [("Hi.", 101), ("a" * 60_000, 4)], ids=["utterances", "characters"])
def test_what_waits_behind_an_utterance_is_bounded(port, monkeypatch, text, count):
    monkeypatch.setattr(Conversation, "check", lambda _: asyncio.Event().wait())
    assert "wait to be spoken" in asyncio.run(ask(port, whole(text) * count))[2]["text"]


def test_text_that_has_been_spoken_no_longer_counts(port, monkeypatch):
    async def talk():
        async with connect(port) as client:
            for _ in range(2):
                await send(client, whole("No."))
                assert (await hear(client, "audio-stop"))[0] == STREAMED[:3]

    monkeypatch.setattr(limits, "MAX_WAITING_CHARACTERS", 5)
    monkeypatch.setattr(wyoming, "MAX_UTTERANCES", 1)
    asyncio.run(talk())


@pytest.mark.parametrize("failure", [GenerationError("Broken."), OverloadedError("Full."), KeyError()], ids=repr)
def test_speech_that_fails_part_way_never_looks_whole(port, monkeypatch, caplog, failure):
    async def fail(self, _):
        await self._send(EncodedChunk(None, bytes(100)))
        raise failure

    monkeypatch.setattr(Conversation, "_speak", fail)
    assert asyncio.run(ask(port, streamed("Hi.")))[0] == ["audio-start", "audio-chunk", "error", "cut off"]
    assert "outcome=failed" in caplog.text and ("Traceback" in caplog.text) == isinstance(failure, KeyError)


def test_the_bound_on_connections_is_shared_with_http(engine):
    with both(engine, max_connections=2) as (port, http):
        with raw(port, PING) as first:
            assert read_event(first).type == "pong"
            with narrow_connection(http):
                assert http.get("/health").status_code == 503
                assert asyncio.run(ask(port, [Describe()]))[2]["code"] == "too_many_connections"
        wait_until(lambda: asyncio.run(ask(port, [Ping()], "pong"))[0] == ["pong"])


def test_a_full_queue_refuses_at_once(port, engine, monkeypatch):
    def full(*_):
        raise OverloadedError("The queue is full.")

    monkeypatch.setattr(engine._admission, "admit", full)
    assert asyncio.run(ask(port, [SynthesizeStart()]))[2]["code"] == "overloaded"


def test_silence_and_stalls_are_timed_out(engine, monkeypatch, caplog):
    async def flood(self, _):
        while True:
            await self._send(EncodedChunk(None, bytes(1 << 16)))

    monkeypatch.setattr(Conversation, "_speak", flood)
    with (
        both(engine, header_timeout=0.4, idle_timeout=0.8, stall_timeout=0.2) as (port, _),
        raw(port) as silent,
        raw(port, line(type="unknown") + line(data_length=10)) as unfinished,
        raw(port, line(type="unknown")) as idle,
        raw(port, line(type="synthesize-start")) as wordless,
        raw(port, line(data={"text": "Hi."})) as stalled,
    ):
        assert [last_words(file)["code"] for file in (silent, unfinished)] == ["header_timeout"] * 2
        assert last_words(idle) == {"code": "idle_timeout", "text": "No text came for 0.8 s."}
        assert last_words(wordless) == {"code": "idle_timeout", "text": "No text came for 0.2 s."}
        wait_until(lambda: "outcome=stalled" in caplog.text)
        assert list(iter(partial(read_event, stalled), None))[-1].data["code"] == "stalled"
    assert caplog.text.count("outcome=idle") == 2


@pytest.mark.parametrize(
    ("text", "seconds", "end"),
    [("Yes, it is. Come in.", 120, "audio-stop"), (LONG, 0.01, "error")],
    ids=["in time", "too late"],
)
def test_the_drain_lets_speech_finish_or_says_that_it_did_not(engine, monkeypatch, caplog, text, seconds, end):
    async def slowly(self, turn, speak=Conversation._speak):
        with engine.admit():
            await speak(self, turn)
            await asyncio.sleep(3 * drain.QUIET_SECONDS)

    async def talk():
        with contextlib.ExitStack() as stack:
            port, _ = stack.enter_context(both(engine, drain_timeout=seconds))
            async with connect(port) as client, connect(port) as wordless:
                await send(wordless, [SynthesizeStart()])
                await send(client, whole(text))
                await hear(client, "audio-chunk")
                ending = asyncio.create_task(asyncio.to_thread(stack.pop_all().close))
                assert (await hear(client, end))[0][-1] == end
                assert (await hear(wordless))[2]["code"] == "engine_unavailable"
            await ending

    monkeypatch.setattr(Conversation, "_speak", slowly)
    asyncio.run(talk())
    assert "ERROR" not in caplog.text and ("Breaking off" in caplog.text) == (end == "error")
    wait_until(lambda: is_idle(loop_of(engine)))


def test_the_drain_waits_for_audio_that_is_made_but_unsent(engine, monkeypatch, caplog):
    async def made(self, _):
        for _ in range(256):
            await self._send(EncodedChunk(None, bytes(1 << 16)))

    monkeypatch.setattr(Conversation, "_speak", made)
    with contextlib.ExitStack() as stack:
        port, _ = stack.enter_context(both(engine))
        with raw(port, line(data={"text": "Hi."})) as slow, raw(port, PING) as idle:
            assert [read_event(file).type for file in (slow, idle)] == ["audio-start", "pong"]
            with left_unread(stack):
                kinds = [event.type for event in iter(partial(read_event, slow), None)]
                assert kinds == ["audio-chunk"] * 256 + ["audio-stop", "error"]
                assert last_words(idle)["code"] == "engine_unavailable"
    assert "ERROR" not in caplog.text and "Breaking off" not in caplog.text


@pytest.mark.parametrize(
    ("address", "key", "warned"), [("127.0.0.1", None, False), ("127.0.0.1", "k", True), ("0.0.0.0", None, True)]
)
def test_it_warns_beyond_loopback_and_beside_a_key(caplog, address, key, warned):
    warn_of_wyoming(address, ServerSettings(api_key=key))
    assert ("--api-key and --ssl-certfile don't cover it" in caplog.text) == warned


def test_a_taken_port_is_reported_before_the_model_loads(port, capsys):
    for http, complaint in (("0", "another --host or --wyoming-port"), (str(port), "must differ")):
        assert main(["serve", "--model", "nothing", "--port", http, "--wyoming-port", str(port)]) == 1
        assert complaint in capsys.readouterr().err
