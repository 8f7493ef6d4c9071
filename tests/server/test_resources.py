"""A server that is short of descriptors, connections, a disk or time says so with a 503, and keeps its log short."""

import asyncio
import contextlib
import errno
import json
import os
import resource
import select
import socket
import struct
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from benchmarks.server import server_process
from cosyserve.server import connections
from cosyserve.server.conversation import Conversation
from cosyserve.server.run import create_server
from cosyserve.server.settings import ServerSettings
from tests.serving import CLIP, FLAGS, narrow_connection, raw_request, served, status_of, websocket
from tests.support import wait_until

SPEECH, VOICES = "/v1/audio/speech", "/v1/audio/voices"
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
HANDSHAKE = (
    b"GET /v1/speak HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
SHORT = 503, "out_of_resources"


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def answer_on(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read()).get("error", {}).get("code")


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def client(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with served(engine) as client:
        yield client


@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE], ids=errno.errorcode.get)
def test_a_store_that_can_not_be_read_is_a_503_and_no_voice_is_blamed(client, engine, monkeypatch, caplog, number):
    engine.add_voice("her", CLIP)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "_EndRecData", failing(number))  # zipfile calls that a bad file
        assert code_of(client.post(SPEECH, json={"input": "Hi.", "voice": "her"})) == SHORT
        assert [code_of(client.get(path)) for path in (VOICES, f"{VOICES}/her")] == [SHORT] * 2
        with pytest.raises(InvalidStatus, match="503"):
            websocket(client, "model=her").__enter__()
    for call in ("stat", "iterdir"):
        with monkeypatch.context() as patch:
            patch.setattr(Path, call, failing(number))
            response = client.get(VOICES)
        assert (code_of(response), response.headers["retry-after"]) == (SHORT, "1")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", failing(number))
        assert code_of(client.delete(f"{VOICES}/her")) == SHORT
    assert caplog.text.count(os.strerror(number)) == 7
    assert "damaged" not in caplog.text and "Traceback" not in caplog.text
    assert client.get(f"{VOICES}/her").status_code == 200


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EMFILE, errno.ENOENT], ids=errno.errorcode.get)
def test_an_upload_that_can_not_be_spooled_is_a_503(client, monkeypatch, number):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(number))
    assert code_of(client.post(VOICES, data={"name": "her"}, files={"audio_sample": bytes(2 << 20)})) == SHORT


def test_an_io_error_that_nothing_expects_is_a_503_with_no_traceback(client, monkeypatch, caplog):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "read", failing(errno.EIO))
    assert code_of(client.post("/v1/audio/conversions", files={"audio": CLIP})) == SHORT
    assert "Input/output error" in caplog.text and "Traceback" not in caplog.text


def test_a_name_can_not_pass_for_the_machines_failure(client):
    response = client.post(SPEECH, json={"input": "Hi.", "voice": "Too many open files"})
    assert code_of(response) == (400, "voice_not_found")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux sets another process's limits")
def test_a_process_with_no_descriptor_left_answers_503_quietly_and_recovers(tmp_path):
    with (
        server_process(FLAGS, {"XDG_DATA_HOME": str(tmp_path)}) as server,
        httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=60) as client,
        contextlib.ExitStack() as stack,
    ):
        upload, pid = {"data": {"name": "her"}, "files": {"audio_sample": CLIP}}, server.process.pid
        client.post(VOICES, **upload).raise_for_status()
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(list(Path(f"/proc/{pid}/fd").iterdir())) + 5, limits[1]))
        while True:
            stack.enter_context(connection := narrow_connection(client)).sendall(HEALTH)
            if (answer := answer_on(connection)) != (200, None):
                break
        assert answer == SHORT
        assert code_of(client.get(VOICES)) == code_of(client.post(VOICES, **upload)) == SHORT
        assert code_of(client.post(SPEECH, json={"input": "Hi.", "voice": "her"})) == SHORT
        assert code_of(client.post("/v1/audio/conversions", files={"audio": CLIP})) == SHORT
        connection.close()
        for _ in range(5):
            with narrow_connection(client) as connection:
                connection.sendall(HEALTH)
                assert answer_on(connection) == SHORT
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        assert httpx.post(server.url + SPEECH, json={"input": "Hi.", "voice": "her"}, trust_env=False).is_success
    assert "run out of file descriptors" in server.log()
    assert "Traceback" not in server.log() and server.log().count("\n") < 40


def test_connections_are_bounded_with_websockets_among_them(engine, caplog):
    with served(engine, max_connections=3) as client:
        with websocket(client), narrow_connection(client), narrow_connection(client) as last:
            refused = client.post(SPEECH, content=bytes(4 << 20))
            assert (code_of(refused), refused.headers["retry-after"]) == ((503, "too_many_connections"), "1")
            with pytest.raises(InvalidStatus, match="503"):
                websocket(client).__enter__()
            with contextlib.ExitStack() as stack:
                flood = [stack.enter_context(narrow_connection(client)) for _ in range(2 * connections.MAX_LINGERING)]
                assert {answer_on(connection) for connection in flood} == {(503, "too_many_connections")}
            last.sendall(HEALTH)
            assert answer_on(last) == (200, None)
        wait_until(lambda: client.get("/health").is_success)
    assert 1 <= caplog.text.count("limit of 3 connections") < 10


def test_the_default_bound_leaves_half_of_the_descriptors(monkeypatch, caplog):
    monkeypatch.setattr(os, "sysconf", {"SC_OPEN_MAX": 1024}.get)
    assert (connections.connection_bound(None), connections.connection_bound(512), caplog.text) == (512, 512, "")
    assert connections.connection_bound(1000) == 1000
    assert "ulimit -n" in caplog.text
    for descriptors in (1 << 20, -1):
        monkeypatch.setattr(os, "sysconf", {"SC_OPEN_MAX": descriptors}.get)
        assert connections.connection_bound(None) == 10_000


def trickle(connection):
    while not select.select([connection], [], [], 0.02)[0]:
        connection.sendall(b"x")


def test_headers_that_never_end_are_timed_out_and_work_under_way_is_not(engine):
    body = json.dumps({"input": "."}).encode()
    with (
        served(engine, header_timeout=1) as client,
        websocket(client) as conversation,
        raw_request(client, SPEECH, {"Content-Type": "application/json", "Content-Length": len(body)}) as uploading,
        raw_request(client, "/absent", {"Content-Length": 1 << 20}) as refused,
        narrow_connection(client) as silent,
        narrow_connection(client) as unfinished,
        narrow_connection(client) as kept_alive,
    ):
        unfinished.sendall(HEALTH[:-2])
        kept_alive.sendall(HEALTH)
        assert (answer_on(kept_alive), answer_on(refused)) == ((200, None), (404, None))
        refused.sendall(b"x")
        kept_alive.sendall(HEALTH[:-2] + b"Slow: ")
        with contextlib.suppress(ConnectionError):
            trickle(kept_alive)
        assert answer_on(kept_alive) == answer_on(unfinished) == (408, "header_timeout")
        assert silent.recv(1) == unfinished.recv(1) == refused.recv(1) == b""
        uploading.sendall(body)
        assert status_of(uploading) == 200
        conversation.send(json.dumps({"type": "Flush"}))
        assert [json.loads(conversation.recv())["type"] for _ in range(2)] == ["Metadata", "Flushed"]


@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
@pytest.mark.parametrize("turns", range(4))
def test_a_hang_up_in_the_handshake_is_logged_as_one(client, monkeypatch, caplog, turns, reset):
    async def check(_):
        """The client leaves so many turns of the event loop before the handshake is accepted."""
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        connection.close()
        for _ in range(turns):
            await asyncio.sleep(0)

    caplog.set_level("INFO", "cosyserve")
    monkeypatch.setattr(Conversation, "check", check)
    (connection := narrow_connection(client)).sendall(HANDSHAKE)
    wait_until(lambda: "outcome=" in caplog.text)
    client.get("/health")
    assert "outcome=hung_up" in caplog.text
    assert {record.levelname for record in caplog.records} == {"INFO"}


def test_what_the_drains_limit_cuts_off_gets_a_json_503(engine, monkeypatch, caplog):
    async def check(_):
        checking.set()
        await asyncio.Event().wait()

    def endless():
        while caplog.text.count(" 503 id=") < 3 and not running.done():
            yield bytes(100)
            time.sleep(0.01)

    caplog.set_level("INFO", "cosyserve")
    checking, headers = threading.Event(), {"Content-Type": "application/json", "Content-Length": 100}
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        server = create_server(engine, listener, ServerSettings(drain_timeout=0.1))
        running = pool.submit(server.run, [listener])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, server, "should_exit", True)
            client = stack.enter_context(httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60))
            conversation = stack.enter_context(websocket(client))
            monkeypatch.setattr(Conversation, "check", check)
            handshake = stack.enter_context(narrow_connection(client))
            handshake.sendall(HANDSHAKE)
            stopped = stack.enter_context(raw_request(client, SPEECH, headers))
            closing = stack.enter_context(raw_request(client, SPEECH, headers | {"Connection": "close"}))
            sending = pool.submit(client.post, SPEECH, content=endless())
            wait_until(lambda: checking.is_set() and engine.stats()[0].queued == 3)
            server.should_exit = True
            answers = [*map(answer_on, (handshake, stopped, closing)), code_of(sending.result())]
            assert answers == [(503, "engine_unavailable")] * 4
            with pytest.raises(ConnectionClosed, match="1012"):
                list(conversation)
            running.result()
    assert "Traceback" not in caplog.text
    assert not engine.stats()[0].queued


@pytest.mark.skipif(sys.platform != "linux", reason="the option's number is Linux's")
def test_unsent_bytes_are_bounded_where_python_doesnt_name_the_option(engine, monkeypatch):
    option = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
    monkeypatch.delattr(socket, "TCP_NOTSENT_LOWAT", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        create_server(engine, listener, ServerSettings())
        assert listener.getsockopt(socket.IPPROTO_TCP, option) == 64 << 10
