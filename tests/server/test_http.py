"""HTTP against a real server on loopback, with the starter."""

import base64
import json
import re
import select
import socket
from typing import get_args

import httpx
import numpy as np
import pytest
import torch

from cosyserve.audio.encode import ENCODERS
from cosyserve.bench.remote import RemoteBench
from cosyserve.errors import GenerationError
from cosyserve.server.web.schemas import AudioFormat
from tests.serving import CLIP, LONG, TEXT, events, pcm_of, raw_request, served, status_of
from tests.support import is_idle, loop_of, record_calls, spoil, wait_until

ROUTE = "/v1/audio/speech"


@pytest.fixture(scope="module")
def client(engine):
    with served(engine) as client:
        yield client


@pytest.fixture
def loop(engine):
    loop = loop_of(engine)
    wait_until(lambda: is_idle(loop))
    return loop


def test_health(client, engine, monkeypatch):
    assert client.get("/health").json() == {"status": "ready"}
    monkeypatch.setattr(engine.lifecycle.worker, "stopped", "It has died.")
    assert client.get("/health").status_code == 503
    response = client.post(ROUTE, json={"input": TEXT})
    assert (response.status_code, response.json()["error"]["code"]) == (503, "engine_closed")
    assert response.headers["retry-after"] == "1"


def test_pcm_and_wav_hold_the_engines_samples(client, engine):
    body = {"model": "tts-1", "input": TEXT, "voice": {"id": "echo"}, "seed": 4, "speed": 1, "stream": True}
    pcm, wav = (client.post(ROUTE, json=body | {"response_format": name}) for name in ("pcm", "wav"))
    assert [r.headers["content-type"] for r in (pcm, wav)] == ["audio/pcm", "audio/wav"]
    assert np.abs(np.frombuffer(pcm.content, "<i2") / 32767 - engine.speak(TEXT, "john", seed=4).samples).max() < 1e-4
    assert wav.content[44:] == pcm.content
    assert wav.content[4:8] == wav.content[40:44] == b"\xff" * 4


def test_sampling_parameters_reach_the_request(client, loop, monkeypatch):
    requests = record_calls(monkeypatch, loop, "add", lambda active: vars(active.request.sampling))
    values = {
        "seed": 9,
        "temperature": 0.5,
        "top_p": 0.6,
        "top_k": 7,
        "repetition_window": 8,
        "repetition_threshold": 1,
    }
    assert client.post(ROUTE, json={"input": "Hi.", **values}).status_code == 200
    assert requests == [values]


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"input": ""}, "input"),
        ({"input": None}, "input"),
        ({"input": 42}, "input"),
        ({"input": "a" * 200_001}, "input"),
        ({"input": "\ud800"}, "input"),
        ({"voice": "nobody\ud800"}, "voice"),
        ({"voice": {"name": "john"}}, "voice"),
        ({"response_format": "midi"}, "response_format"),
        ({"stream_format": "morse"}, "stream_format"),
        ({"speed": 4.1}, "speed"),
        ({"speed": 0}, "speed"),
        ({"speed": float("nan")}, "speed"),
        ({"sample_rate": 7999}, "sample_rate"),
        ({"sample_rate": 10_000, "response_format": "mp3"}, "sample_rate"),
        ({"language": "?"}, "language"),
        ({"normalize": "no"}, "normalize"),
        ({"ref_audio": "é"}, "ref_audio"),
        ({"instructions": "Whisper."}, "instructions"),
        ({"ref_audio": "AAAA"}, "ref_audio"),
        ({"seed": 1.5}, "seed"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": 0}, "top_k"),
    ],
)
def test_bad_input_gets_a_400_in_openais_shape(client, changes, param):
    response = client.post(
        ROUTE, content=json.dumps({"input": TEXT} | changes), headers={"content-type": "application/json"}
    )
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert error.keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    ("content", "status", "named"),
    [(b"{", 400, "JSON"), (b"[]", 400, "JSON"), (b"", 400, "JSON"), (b" " * (17 << 20), 413, "16 MiB")],
    ids=["broken", "a list", "empty", "huge"],
)
def test_a_bad_body_is_named(client, content, status, named):
    response = client.post(ROUTE, content=content, headers={"content-type": "application/json"})
    assert response.status_code == status
    assert named in response.json()["error"]["message"]


def test_an_unknown_route_answers_in_the_same_shape(client):
    assert client.get("/v2").json()["error"]["message"] == "Not Found"


def test_hang_up_audio_starts_early_and_closing_frees_the_work(client, loop, monkeypatch):
    cancelled = record_calls(monkeypatch, loop.scheduler, "close", lambda stream: len(stream.segments))
    for _ in range(50):
        with client.stream("POST", ROUTE, json={"input": LONG, "response_format": "pcm"}) as response:
            assert next(response.iter_raw())
        wait_until(lambda: is_idle(loop))
    assert len(cancelled) == 50
    assert min(cancelled) > 0, "it was cut off with work left"


def test_hang_up_while_queued(client, loop, monkeypatch):
    monkeypatch.setattr(loop.scheduler.lm, "allocate", lambda _: False)
    body = json.dumps({"input": LONG}).encode()
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        head = (
            f"POST {ROUTE} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection.sendall(head.encode() + body)
        wait_until(lambda: not is_idle(loop))
    wait_until(lambda: is_idle(loop))


def test_nan_before_any_audio_is_a_500_and_after_it_a_broken_connection(client, loop, monkeypatch):
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, call: call in (0, 50) and logits.fill_(torch.nan))
    response = client.post(ROUTE, json={"input": TEXT})
    assert (response.status_code, response.json()["error"]["code"]) == (500, "invalid_logits")
    with client.stream("POST", ROUTE, json={"input": LONG, "response_format": "wav"}) as response:
        assert response.status_code == 200
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert client.post(ROUTE, json={"input": TEXT}).status_code == 200


def test_a_failure_among_events_is_named_and_breaks_the_connection(client, loop, monkeypatch):
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, call: call == 60 and logits.fill_(torch.nan))
    lines = []
    with client.stream("POST", ROUTE, json={"input": LONG, "stream_format": "sse"}) as response:  # noqa: SIM117
        with pytest.raises(httpx.RemoteProtocolError):
            for line in response.iter_lines():
                lines.append(line)
    *deltas, last = events(lines)
    assert {event["type"] for event in deltas} == {"speech.audio.delta"}
    assert (last["type"], last["error"]["code"]) == ("error", "invalid_logits")


def test_an_unexpected_error_has_an_id_and_is_not_retried(client, engine, monkeypatch, caplog):
    monkeypatch.setattr(engine, "list_voices", lambda: {}["a secret"])
    response = client.get("/v1/audio/voices")
    assert (response.status_code, response.headers["x-should-retry"]) == (500, "false")
    assert "KeyError" in response.text
    assert "a secret" not in response.text
    assert response.headers["x-request-id"] in caplog.text


def test_the_options_reach_the_engine(client, engine):
    options = {"speed": 1.5, "sample_rate": 16000, "language": "en", "normalize": False, "seed": 1}
    body = {"input": "Gate 4.", "response_format": "pcm", "instructions": "", "ref_audio": None, **options}
    assert client.post(ROUTE, json=body).content == pcm_of(engine.stream("Gate 4.", **options))


@pytest.mark.parametrize("name", ["mulaw", "alaw"])
def test_telephone_formats_are_at_8_khz_by_default(client, engine, name):
    content = client.post(ROUTE, json={"input": "Hello.", "response_format": name, "seed": 1}).content
    assert len(content) == len(engine.speak("Hello.", seed=1, sample_rate=8000).samples)


def test_ref_audio_is_base64_or_a_data_url(client, engine):
    expected = pcm_of(engine.stream("Hello.", ref_audio=CLIP, ref_text="Some words.", seed=1))
    assert expected != pcm_of(engine.stream("Hello.", seed=1))
    body = {"input": "Hello.", "voice": "alloy", "ref_text": "Some words.", "response_format": "pcm", "seed": 1}
    wrapped, url = base64.encodebytes(CLIP), b"data:audio/webm;codecs=opus;base64," + base64.b64encode(CLIP)
    for clip in (wrapped, url):
        assert client.post(ROUTE, json=body | {"ref_audio": clip.decode()}).content == expected


def test_ref_audio_is_never_fetched_or_opened(client, tmp_path):
    (path := tmp_path / "clip.wav").write_bytes(CLIP)
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        for place in (str(path), path.as_uri(), f"http://127.0.0.1:{decoy.getsockname()[1]}/clip.wav"):
            response = client.post(ROUTE, json={"input": "Hi.", "ref_audio": place})
            assert (response.status_code, response.json()["error"]["param"]) == (400, "ref_audio")
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()


@pytest.mark.parametrize(("kind", "limit"), [("application/json", 16), ("multipart/form-data; boundary=x", 128)])
def test_a_stated_length_over_the_limit_is_refused_with_no_body_sent(client, kind, limit):
    with raw_request(client, ROUTE, {"Content-Type": kind, "Content-Length": (limit << 20) + 1}) as connection:
        assert status_of(connection) == 413


def test_a_chunked_body_is_refused_before_its_end(client):
    headers = {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}
    with raw_request(client, ROUTE, headers, (b"100000\r\n" + b" " * (1 << 20) + b"\r\n") * 17) as connection:
        assert status_of(connection) == 413


def test_a_body_that_stops_and_a_reader_that_stops_are_timed_out(engine, loop, monkeypatch, caplog):
    caplog.set_level("INFO", "cosyserve")
    cancelled = record_calls(monkeypatch, loop, "close")
    body = json.dumps({"input": LONG, "response_format": "pcm", "sample_rate": 48000, "speed": 0.25}).encode()
    headers = {"Content-Type": "application/json", "Content-Length": len(body)}
    with served(engine, stall_timeout=0.3) as client:
        with raw_request(client, ROUTE, headers, body[:10]) as connection:
            assert status_of(connection) == 408
        with raw_request(client, ROUTE, headers, body):
            wait_until(lambda: cancelled and is_idle(loop) and caplog.text.count("outcome=stalled") == 2)


def test_a_body_that_trickles_loses_its_place(engine):
    headers = {"Content-Type": "application/json", "Content-Length": 200}
    with served(engine, stall_timeout=1) as client, raw_request(client, ROUTE, headers) as connection:
        while not select.select([connection], [], [], 0.05)[0]:
            connection.sendall(b" ")
        assert status_of(connection) == 408


def test_mp3_is_the_default(client):
    assert client.post(ROUTE, json={"input": "."}).headers["content-type"] == "audio/mpeg"


def test_the_listings(client):
    assert [model["id"] for model in client.get("/v1/audio/models").json()["models"]] == ["starter"]
    voices = client.get("/v1/audio/voices").json()["voices"]
    assert [(voice["id"], voice["name"]) for voice in voices[:2]] == [("ljspeech", "ljspeech"), ("john", "john")]
    assert "transcript" not in voices[0]


def test_openapi_is_typed_and_its_examples_work(client):
    schema = client.get("/openapi.json").json()
    answers = schema["paths"][ROUTE]["post"]["responses"]
    assert answers.keys() == {"200", "4XX", "5XX"}
    assert answers["4XX"]["content"]["application/json"]["schema"]["$ref"].endswith("/ErrorBody")
    assert set(get_args(AudioFormat)) == ENCODERS.keys()
    for example in schema["components"]["schemas"]["SpeechBody"]["examples"]:
        kind = client.post(ROUTE, json=example).raise_for_status().headers["content-type"]
        assert kind in answers["200"]["content"]


@pytest.mark.parametrize("path", ["", "/v1/", ROUTE])
def test_the_benchmark_loads_a_server(client, path):
    report = RemoteBench(str(client.base_url) + path, "any", None, None).run(2, 1)
    assert report["requests"] == 2
    assert 4 < report["audio_s"] < 12
    assert 0 < report["first_audio_s"] < report["rtf"] * report["audio_s"] / 2


def test_the_benchmark_reports_a_servers_refusal(client):
    with pytest.raises(GenerationError, match=r"400.*nobody"):
        RemoteBench(str(client.base_url), "any", "nobody", None)


def test_subtitles_come_in_any_audio_format_and_need_word_times(client):
    body = {"input": "One.\n\nTwo.", "stream_format": "sse", "subtitle_format": "vtt"}
    assert client.post("/v1/audio/speech", json=body).json()["error"]["param"] == "subtitle_format"
    sent = events(client.post("/v1/audio/speech", json=body | {"timestamps": True}).iter_lines())
    text = "".join(one["text"] for one in sent if one["type"] == "speech.subtitles")
    assert re.fullmatch(r"WEBVTT\n\n1\n.* --> .*\nOne\.\n\n2\n.* --> .*\nTwo\.\n\n", text)
    assert sent[-1]["type"] == "speech.audio.done"
