"""A request takes its place before its body is read, and a hang-up gives the place back."""

import asyncio
import base64
import contextlib
import gc
import json
import subprocess
import threading
import tracemalloc
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import requests
from starlette.datastructures import UploadFile
from websockets.exceptions import ConnectionClosed, InvalidStatus

from benchmarks.flood import clip
from benchmarks.server import server_process
from cosyserve import Engine
from cosyserve.audio.encode import Encoder
from cosyserve.server import limits
from cosyserve.voices.enrol import Enroller
from tests.operating import ADMIN_FLAGS, Operator
from tests.serving import CLIP, LONG, raw_request, served, status_of, websocket
from tests.support import record_calls, wait_until

PLACES = 4
VOICES = "/v1/audio/voices"
FORM = {"Content-Type": "multipart/form-data; boundary=x"}
# A request of each kind that runs the enrolment's networks, as httpx's arguments.
KINDS = {
    "enrolment": lambda audio: {"url": VOICES, "data": {"name": "new"}, "files": {"audio_sample": audio}},
    "ref_audio": lambda audio: {
        "url": "/v1/audio/speech",
        "json": {"input": "Hi.", "ref_audio": base64.b64encode(audio).decode()},
    },
    "conversion": lambda audio: {"url": "/v1/audio/conversions", "files": {"audio": audio}},
    "form": lambda audio: {
        "url": "/inference_cross_lingual",
        "data": {"tts_text": "Hi."},
        "files": {"prompt_wav": audio},
    },
}


@pytest.fixture(scope="module")
def process():
    with server_process([*ADMIN_FLAGS, "--max-queue", str(PLACES), "--drain-timeout", "60"]) as server:
        yield server


@pytest.fixture
def operator(process):
    with Operator(process.url) as operator:
        yield operator
        wait_until(operator.is_idle)


@contextlib.contextmanager
def queue_filled(operator):
    """By uploads that have sent their headers and no more."""
    with contextlib.ExitStack() as stack:
        for _ in range(PLACES):
            stack.enter_context(raw_request(operator.client, VOICES, FORM | {"Content-Length": 1000}))
        wait_until(lambda: operator.metric("cosyserve_queued") == PLACES)
        yield


def test_every_route_that_makes_work_is_refused_with_no_body_sent(operator, process):
    paths = operator.client.get("/openapi.json").json()["paths"]
    working = [path for path, verbs in paths.items() if "post" in verbs and verbs["post"]["tags"] != ["admin"]]
    assert len(working) >= 8
    with queue_filled(operator):
        for path in working:
            with raw_request(operator.client, path, FORM | {"Content-Length": 1000}) as connection:
                assert status_of(connection) == 429, path
        assert operator.client.request("GET", "/inference_sft", data={"tts_text": "Hi."}).status_code == 429
        with pytest.raises(InvalidStatus, match="429"):
            websocket(operator.client).__enter__()
        assert [operator.client.get(path).status_code for path in ("/health", VOICES)] == [200, 200]
        assert operator.admin("/resume_memory_occupation").status_code == 200
    wait_until(lambda: process.log().count(f"POST {VOICES} - ") == PLACES)
    assert process.log().count("outcome=hung_up") == PLACES
    assert operator.speak().status_code == 200


def test_real_clients_read_their_429_in_mid_upload(operator, process, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url, audio = process.url + VOICES, bytes(30 << 20)  # far more than the kernel's buffers take
    (path := tmp_path / "clip.wav").write_bytes(audio)
    with queue_filled(operator):
        for post in (httpx.post, requests.post):
            for headers in ({}, {"Connection": "close"}):
                answer = post(url, files={"audio_sample": audio}, headers=headers, timeout=60)
                assert (answer.status_code, answer.json()["error"]["code"]) == (429, "overloaded")
                assert int(answer.headers["retry-after"]) > 0
        with pytest.raises(urllib.error.HTTPError, match="429"):
            urllib.request.urlopen(urllib.request.Request(url, audio, FORM), timeout=60)
        for flags in ([], ["-H", "Expect:"], ["--http1.0"]):
            answer = subprocess.check_output(["curl", "-sS", "-F", f"audio_sample=@{path}", *flags, url])
            assert json.loads(answer)["error"]["code"] == "overloaded"


def test_turns_that_wait_for_text_hold_places(operator):
    with contextlib.ExitStack() as stack:
        *sockets, late = (stack.enter_context(websocket(operator.client)) for _ in range(PLACES + 1))
        wait_until(operator.is_idle)  # a socket with nothing to say holds none
        for socket in sockets:
            socket.send(json.dumps({"type": "Speak", "text": "Good"}))
        wait_until(lambda: operator.metric("cosyserve_queued") == PLACES)
        assert operator.speak().status_code == 429
        late.send(json.dumps({"type": "Speak", "text": "Good"}))
        with pytest.raises(ConnectionClosed, match="1013"):
            list(late)


@pytest.mark.heavy
def test_45_releases_wait_for_a_stream_and_voices_can_still_be_added(operator):
    expected = operator.speak(LONG[:400], response_format="mp3").content
    with ThreadPoolExecutor(45) as pool, operator.stream(LONG[:400], response_format="mp3") as response:
        releases = [pool.submit(operator.admin, "/release_memory_occupation") for _ in range(45)]
        assert len(response.read()) == len(expected)
        assert {release.result().status_code for release in releases} == {200}
    assert operator.speak().status_code == 503
    assert operator.client.post(**KINDS["enrolment"](CLIP)).status_code == 200
    assert operator.client.delete(f"{VOICES}/new").status_code == 200
    assert operator.admin("/resume_memory_occupation").status_code == 200


@pytest.fixture(scope="module")
def engine():
    with Engine(device="cpu", dtype="float32", max_queue=PLACES) as engine:
        engine.warm_up()
        yield engine


@pytest.fixture
def client(engine):
    with served(engine, admin_key="boss") as client:
        yield client
    for voice in engine.list_voices():
        if voice.name == "new":
            engine.remove_voice(voice.id)


@contextlib.contextmanager
def enrolments_held(monkeypatch):
    """Gives the calls of the enrolment's networks, each of which waits for the block's end."""
    go, started = threading.Event(), []
    record_calls(monkeypatch, Enroller, "_run", lambda *_: (started.append(None), go.wait()))
    try:
        yield started
    finally:
        go.set()


def sent(client, url, **content):
    """The connection of a request that has been sent whole."""
    request = client.build_request("POST", url, **content)
    headers = {name: request.headers[name] for name in ("content-type", "content-length")}
    return raw_request(client, url, headers, request.read())


@pytest.mark.parametrize("kind", KINDS)
def test_of_a_flood_only_the_queues_length_is_taken(client, engine, monkeypatch, kind):
    first = 100 * (1 + list(KINDS).index(kind))
    with ThreadPoolExecutor(60) as pool:
        with enrolments_held(monkeypatch):
            answers = [pool.submit(client.post, **KINDS[kind](clip(first + number))) for number in range(60)]
            wait_until(lambda: sum(answer.done() for answer in answers) == 60 - PLACES)
        assert sorted(answer.result().status_code for answer in answers) == [200] * PLACES + [429] * (60 - PLACES)
    wait_until(lambda: not engine.stats()[0].requests)


@pytest.mark.parametrize("kind", KINDS)
def test_a_hang_up_stops_an_enrolment(client, engine, monkeypatch, caplog, kind):
    caplog.set_level("INFO", "cosyserve")
    before, first = engine.stats()[0].counters.audio_seconds, 1000 + 10 * list(KINDS).index(kind)
    with enrolments_held(monkeypatch) as started:
        with contextlib.ExitStack() as stack:
            for number in range(PLACES):
                stack.enter_context(sent(client, **KINDS[kind](clip(first + number))))
            wait_until(lambda: started and engine.stats()[0].queued == PLACES)
        wait_until(lambda: caplog.text.count("outcome=hung_up") == PLACES)
        assert engine.stats()[0].queued, "a place is held for as long as its thread works"
    wait_until(lambda: not engine.stats()[0].requests)
    assert len(started) < PLACES, "those that waited their turn ran no network"
    assert engine.stats()[0].counters.audio_seconds == before
    assert "new" not in [voice.name for voice in engine.list_voices()]


def test_audio_is_shaped_and_encoded_while_enrolments_and_admin_calls_wait(client, engine, monkeypatch):
    go, key = threading.Event(), {"Authorization": "Bearer boss", "Content-Length": 0}
    monkeypatch.setattr(engine, "release_memory_occupation", lambda _: go.wait() and None)
    with enrolments_held(monkeypatch) as started, contextlib.ExitStack() as stack:
        stack.callback(go.set)
        for _ in range(45):
            stack.enter_context(raw_request(client, "/release_memory_occupation", key))
        for number in range(PLACES - 1):
            stack.enter_context(sent(client, **KINDS["enrolment"](clip(2000 + number))))
        wait_until(lambda: started and engine.stats()[0].queued == PLACES - 1)
        assert client.post("/v1/audio/speech", json={"input": "Hello.", "speed": 1.5}).status_code == 200
        assert client.get(VOICES).status_code == 200


def test_no_codec_runs_on_the_event_loop(client, engine, monkeypatch):
    coding = record_calls(monkeypatch, Encoder, "encode", lambda *_: threading.current_thread())
    admitting = record_calls(monkeypatch, engine, "admit", lambda *_: threading.current_thread())
    for name in ("mp3", "opus", "aac", "flac", "mulaw", "alaw"):
        client.post("/v1/audio/speech", json={"input": ".", "response_format": name}).raise_for_status()
    over_http = len(coding)
    with websocket(client, "encoding=mulaw") as socket:
        socket.send(json.dumps({"type": "Speak", "text": "."}))
        socket.send(json.dumps({"type": "Close"}))
        list(socket)
    assert 6 <= over_http < len(coding)
    assert admitting[0] not in coding


def test_large_bodies_share_a_bound_and_small_ones_pass(client, engine, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 8 << 20)
    large = FORM | {"Content-Length": 6 << 20}
    with raw_request(client, VOICES, large):
        wait_until(lambda: engine.stats()[0].queued)
        with raw_request(client, VOICES, large) as connection:
            assert status_of(connection) == 429
        unstated = client.post("/v1/audio/speech", content=iter([b" " * (3 << 20)]))
        assert (unstated.status_code, unstated.json()["error"]["code"]) == (429, "overloaded")
        assert client.post("/v1/audio/speech", json={"input": "."}).status_code == 200
    wait_until(lambda: not engine.stats()[0].requests)
    for _ in range(2):  # whether it hung up or failed, its room came back
        assert client.post(**KINDS["enrolment"](bytes(6 << 20))).status_code == 400


def test_an_answered_request_holds_no_place_and_no_room_while_it_is_tidied_up(client, engine, monkeypatch):
    tidied, close = threading.Event(), UploadFile.close

    async def slow_close(upload):
        await asyncio.to_thread(tidied.wait, 60)
        await close(upload)

    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 8 << 20)
    monkeypatch.setattr(UploadFile, "close", slow_close)
    try:
        for _ in range(2):
            assert client.post(**KINDS["enrolment"](bytes(6 << 20))).status_code == 400
            assert client.get("/health").is_success and not engine.stats()[0].queued
    finally:
        tidied.set()


@pytest.mark.parametrize("kind", ["enrolment", "conversion", "form"])
def test_a_bad_clip_is_freed_without_the_garbage_collector(client, kind):
    audio = bytes(8 << 20)
    gc.disable()
    tracemalloc.start()
    try:
        assert client.post(**KINDS[kind](audio)).status_code == 400
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < len(audio))
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("kind", ["enrolment", "conversion", "form"])
def test_uploads_that_have_been_answered_hold_no_memory(operator, kind):
    """Kept until the next collection of cycles, these would add 600 MB."""
    audio, resident = bytes(30 << 20), []
    for _ in range(22):
        assert operator.client.post(**KINDS[kind](audio)).status_code == 400
        resident.append(operator.metric("process_resident_memory_bytes"))
    assert max(resident) < resident[1] + 4 * len(audio)
