"""Deepgram's protocol at /v1/speak."""

import json
import time
from urllib.parse import urlencode

import httpx
import pytest
import torch
from websockets.exceptions import ConnectionClosed, InvalidStatus

from cosyserve.server import limits
from tests.serving import LONG, TEXT, narrow_connection, pcm_of, served, websocket
from tests.support import is_idle, is_paused, loop_of, spoil, wait_until


@pytest.fixture(scope="module")
def client(engine):
    with served(engine) as client:
        yield client


@pytest.fixture
def loop(engine):
    loop = loop_of(engine)
    wait_until(lambda: is_idle(loop))
    return loop


def say(socket, *fragments, then=None):
    for text in fragments:
        socket.send(json.dumps({"type": "Speak", "text": text}))
    if then:
        socket.send(json.dumps({"type": then}))


def hear(socket, kind=None):
    """The audio up to the next message but Metadata, and that message; or up to the close, and its frame."""
    audio = b""
    try:
        while True:
            if isinstance(message := socket.recv(60), bytes):
                audio += message
            elif (message := json.loads(message))["type"] != "Metadata":
                assert message["type"] == kind, message
                return audio, message
    except ConnectionClosed as closed:
        assert kind is None
        return audio, closed.rcvd


def hear_something(socket):
    while not isinstance(socket.recv(60), bytes):
        pass


def test_a_character_at_a_time_gives_the_speech_of_the_joined_string(server):
    text = "It costs $12.50 today. Dr. Lee agrees with the price."  # a whole string would join a shorter tail
    with httpx.Client(base_url=server.url, trust_env=False) as client, websocket(client, "seed=5") as socket:
        say(socket, *text, then="Flush")
        body = {"input": text, "seed": 5, "response_format": "pcm"}
        assert hear(socket, "Flushed")[0] == client.post("/v1/audio/speech", json=body, timeout=60).content


def test_token_mode_speaks_before_the_sentence_ends_whatever_the_fragments(small_engine):
    start, options = "Go on and on and on and on and then ", {"text_mode": "token", "seed": 1, "repetition_window": 0}
    with served(small_engine) as client, websocket(client, urlencode(options)) as socket:
        socket.recv(60)
        say(socket, *start)
        first = socket.recv(60)
        say(socket, "stop", then="Flush")
        assert first + hear(socket, "Flushed")[0] == pcm_of(small_engine.stream(f"{start}stop", **options))


def test_turns_come_back_in_order_and_close_speaks_the_rest(client, engine):
    with websocket(client, "model=john&encoding=linear16&sample_rate=16000&seed=1&mip_opt_out=false") as socket:
        metadata = json.loads(socket.recv(60))
        assert (metadata["type"], metadata["request_id"]) == ("Metadata", socket.response.headers["x-request-id"])
        say(socket, "Hel", "", "lo.", then="Flush")
        say(socket, then="Flush")
        say(socket, "Yes \ud83d", "\ude00.", then="Flush")
        say(socket, "Goodbye", then="Close")
        heard = [hear(socket, "Flushed") for _ in range(3)] + [hear(socket)]
    for (audio, _), text in zip(heard, ["Hello.", "", "Yes 😀.", "Goodbye"], strict=True):
        assert audio == (pcm_of(engine.stream(text, "john", seed=1, sample_rate=16000)) if text else b"")
    assert [message["sequence_id"] for _, message in heard[:3]] == [0, 1, 2]
    assert heard[3][1].code == 1000


def test_clear_stops_the_work_and_no_stale_audio_follows(client, engine, loop):
    expected = pcm_of(engine.stream("Yes.", seed=1))
    with websocket(client, "seed=1") as socket:
        for number in range(2):
            say(socket, LONG, then="Flush" if number % 2 else None)  # it speaks with no Flush too
            say(socket, "Never heard")
            hear_something(socket)
            say(socket, then="Clear")
            audio, cleared = hear(socket, "Cleared")
            assert cleared["sequence_id"] == 2 * number
            assert len(audio) < 30 * 48000
            wait_until(lambda: is_idle(loop))
            say(socket, LONG, then="Clear")  # before any audio, with the next turn right behind it
            say(socket, "Yes.", then="Flush")
            hear(socket, "Cleared")
            assert hear(socket, "Flushed")[0] == expected


def test_hanging_up_stops_the_work(client, loop):
    with websocket(client, max_queue=None) as socket:
        say(socket, LONG)  # an open turn never ends by itself
        hear_something(socket)
        assert not is_idle(loop)
    wait_until(lambda: is_idle(loop))


def test_deepgrams_voices_and_telephone_audio(client, engine):
    length = len(engine.speak("Hello.", seed=1, sample_rate=8000).samples)
    query = "model=aura-2-helena-en&encoding=mulaw&seed=1"
    with websocket(client, query) as socket:
        say(socket, "Hello.", then="Flush")
        audio, _ = hear(socket, "Flushed")
    assert len(audio) == length
    assert client.post(f"/v1/speak?{query}&container=none", json={"text": "Hello."}).content == audio


def test_the_post_takes_deepgrams_containers(client):
    def post(query):
        return client.post(f"/v1/speak?{query}", json={"text": "."})

    queries = ["", "encoding=linear16", "encoding=linear16&container=none"]
    assert [post(query).headers["content-type"] for query in queries] == ["audio/mpeg", "audio/wav", "audio/pcm"]
    assert post("encoding=mp3&container=wav").json()["error"]["param"] == "container"
    assert post("model=nobody").json()["error"]["param"] == "model"


@pytest.mark.parametrize(
    "query", ["model=nobody", "encoding=mp3", "sample_rate=5", "speed=fast", "text_mode=token", "instructions=Sing"]
)
def test_a_bad_query_fails_the_handshake(client, query):
    with pytest.raises(InvalidStatus) as caught:
        websocket(client, query).__enter__()
    response = caught.value.response
    assert (response.status_code, json.loads(response.body)["error"]["param"]) == (400, query.split("=")[0])


def test_a_bad_message_gets_a_warning_and_loses_nothing(client, engine):
    with websocket(client, "seed=1") as socket:
        say(socket, "Hel")
        for message in ("{", "[" * 100_000, "[]", b"\0", '{"type": "Sing"}', '{"type": "Speak", "text": 1}'):
            socket.send(message)
            assert hear(socket, "Warning")[1]["code"] == "invalid_message"
        say(socket, "l\udc00o.", then="Flush")
        assert hear(socket, "Warning")[1]["code"] == "invalid_text"
        assert hear(socket, "Flushed")[0] == pcm_of(engine.stream("Hello.", seed=1))


def test_a_failure_closes_the_socket_with_no_flushed(client, loop, monkeypatch):
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, call: call == 5 and logits.fill_(torch.nan))
    with websocket(client) as socket:
        say(socket, TEXT, then="Flush")
        assert hear(socket, "Warning")[1]["code"] == "invalid_logits"
        assert hear(socket)[1].code == 1011


def test_only_unspoken_text_counts_against_the_limit(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_CHARACTERS", 10)
    with websocket(client) as socket:
        for _ in range(3):
            say(socket, "......", then="Flush")
            hear(socket, "Flushed")
        say(socket, "......", ".....")
        assert "10 characters" in hear(socket, "Warning")[1]["description"]
        assert hear(socket)[1].code == 1008


def test_flushes_are_bounded_too(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_TURNS", 3)
    with websocket(client) as socket:
        say(socket, LONG)
        for _ in range(5):
            say(socket, then="Flush")
        assert "3 flushes" in hear(socket, "Warning")[1]["description"]


def test_only_text_keeps_a_turn_open(engine):
    with served(engine, stall_timeout=0.5) as client, websocket(client) as socket:
        socket.recv()
        socket.send(json.dumps({"type": "Speak", "text": "Hello"}))
        for _ in range(100):
            socket.send(json.dumps({"type": "KeepAlive"}))
            if json.loads(socket.recv())["code"] == "flush_timeout":
                return
            time.sleep(0.1)
    pytest.fail("the turn stayed open")


def test_a_turn_left_open_is_spoken_and_an_idle_socket_closed(engine):
    with served(engine, stall_timeout=0.3, idle_timeout=3) as client, websocket(client, "seed=1") as socket:
        say(socket, "Hello")
        assert hear(socket, "Warning")[1]["code"] == "flush_timeout"
        audio, closed = hear(socket)
    assert audio == pcm_of(engine.stream("Hello", seed=1))
    assert (closed.code, closed.reason) == (1000, "No text came for 3 s.")


@pytest.mark.parametrize("patient", [True, False])
def test_a_client_that_does_not_read_delays_nobody_and_is_timed_out(engine, loop, monkeypatch, caplog, patient):
    caplog.set_level("INFO", "cosyserve")
    monkeypatch.setattr("cosyserve.engine.delivery.MAX_UNREAD", 24000)
    with served(engine, stall_timeout=300 if patient else 0.3) as client:
        options = {"sock": narrow_connection(client), "max_queue": 1, "close_timeout": 0}
        with websocket(client, "sample_rate=48000&speed=0.25", **options) as socket:
            say(socket, LONG, then="Flush")
            if patient:
                wait_until(lambda: is_paused(loop))
                assert client.post("/v1/audio/speech", json={"input": "Hello."}).status_code == 200
                say(socket, then="Clear")  # heard although nothing can be sent
                wait_until(lambda: is_idle(loop))
                hear(socket, "Cleared")
            else:
                wait_until(lambda: is_idle(loop) and "outcome=stalled" in caplog.text)
