"""What the clients of other servers send is heeded, or else named."""

import base64
import io
import json
import uuid
import wave

import numpy as np
import pytest
import soundfile
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from cosyserve.engine.segment import ActiveSegment
from cosyserve.server.web import streaming
from tests.serving import CLIP, LONG, TEXT, events, raw_request, served, websocket
from tests.support import is_idle, loop_of, wait_until

ROUTE = "/v1/audio/speech"
BODY = {"input": TEXT, "seed": 2, "response_format": "pcm"}
DATA = base64.b64encode(CLIP).decode()


@pytest.fixture(scope="module")
def client(engine):
    with served(engine) as client:
        yield client


def test_an_uploads_ref_text_is_stored(client):
    form = {"name": "omni", "ref_text": "The morning light.", "speaker_description": "warm"}
    answer = client.post("/v1/audio/voices", data=form, files={"audio_sample": CLIP})
    try:
        assert client.get("/v1/audio/voices/omni").json()["transcript"] == "The morning light."
        assert answer.headers["x-ignored-fields"] == "speaker_description"
    finally:
        client.delete("/v1/audio/voices/omni")


@pytest.mark.parametrize("reference", [{"data": DATA}, {"audio_path": f"data:audio/wav;base64,{DATA}"}])
def test_a_clip_in_references_is_the_voice(client, engine, monkeypatch, reference):
    cloned = client.post(ROUTE, json=BODY | {"ref_audio": DATA}).content
    asked, astream = [], engine.astream
    monkeypatch.setattr(engine, "astream", lambda *what, **how: asked.append(how) or astream(*what, **how))
    answer = client.post(ROUTE, json=BODY | {"voice": "default", "references": [reference | {"text": "Hello."}]})
    assert answer.content == cloned != client.post(ROUTE, json=BODY | {"references": []}).content
    assert asked[0]["ref_text"] == "Hello."


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"references": [{"data": DATA}] * 2}, "one clip"),
        ({"references": [{"data": DATA}], "ref_audio": DATA}, "one clip"),
        ({"references": [{"audio_path": "/voices/me.wav"}]}, "opens no path"),
        ({"references": [{"vq_codes": [1, 2]}]}, "in data"),
        ({"references": [{"data": "AAAA"}]}, "audio"),
        ({"references": DATA}, "list"),
    ],
)
def test_references_that_cant_be_used_are_refused(client, fields, named):
    error = client.post(ROUTE, json=BODY | fields).json()["error"]
    assert error["param"] == "references" and named in error["message"]


def test_fields_with_no_effect_are_named(client):
    assert "x-ignored-fields" not in client.post(ROUTE, json=BODY | {"model": "any", "stream": True}).headers
    body = json.dumps(BODY | {"task_type": "Base", "a\r\nb: é": 1, "\ud800": 2})
    answer = client.post(f"{ROUTE}?speed=2", content=body, headers={"content-type": "application/json"})
    assert answer.headers["x-ignored-fields"] == "speed, task_type, a%0D%0Ab%3A%20%C3%A9, %3F"
    answer = client.post("/v1/speak?seed=1&timestamps=true", json={"text": "Hi."})
    assert answer.headers["x-ignored-fields"] == "timestamps"
    for names in (["é" * 99 + str(n) for n in range(999)], [f"{n:018}" for n in range(26)], ["a", ""], [""]):
        answer = client.post(ROUTE, json={"input": "."} | dict.fromkeys(names))
        assert answer.status_code == 200 and len(answer.headers["x-ignored-fields"]) <= 500


@pytest.mark.parametrize("in_memory", [1000, 1 << 30])
@pytest.mark.parametrize("name", ["wav", "flac"])
def test_stream_false_gives_a_whole_file(client, monkeypatch, name, in_memory):
    monkeypatch.setattr(streaming, "IN_MEMORY_BYTES", in_memory)
    expected = np.frombuffer(client.post(ROUTE, json=BODY).content, "<i2")
    answer = client.post(ROUTE, json=BODY | {"response_format": name, "stream": False})
    assert (int(answer.headers["content-length"]), answer.headers["x-seed"]) == (len(answer.content), "2")
    assert np.abs(soundfile.read(io.BytesIO(answer.content), dtype="int16")[0] - expected).max() <= 1
    if name == "wav":
        with wave.open(io.BytesIO(answer.content)) as file:
            assert file.getnframes() == len(expected)


def test_stream_false_leaves_events_and_errors_as_they_are(client):
    answer = client.post(ROUTE, json=BODY | {"stream": False, "stream_format": "sse"})
    assert events(answer.iter_lines())[-1]["type"] == "speech.audio.done"
    assert client.post(ROUTE, json=BODY | {"stream": False, "voice": "nobody"}).status_code == 400


@pytest.mark.parametrize("reason", ["stop", "length"])
def test_speech_that_met_the_limit_of_tokens_says_so(client, monkeypatch, reason):
    monkeypatch.setattr(ActiveSegment, "finish_reason", reason)
    body = BODY | {"input": "Yes."}
    assert client.post(ROUTE, json=body | {"stream": False}).headers["x-finish-reason"] == reason
    assert events(client.post(ROUTE, json=body | {"stream_format": "sse"}).iter_lines())[-1]["finish_reason"] == reason
    with websocket(client) as socket:
        for message in ({"type": "Speak", "text": "Yes."}, {"type": "Close"}):
            socket.send(json.dumps(message))
        codes = [json.loads(message).get("code") for message in socket if isinstance(message, str)]
    assert codes[1:] == (["token_limit"] if reason == "length" else [])


@pytest.mark.parametrize("path", ["speak", "realtime", "text-to-speech/john/stream-input"])
def test_a_handshake_names_what_had_no_effect(client, path):
    url = f"ws://127.0.0.1:{client.base_url.port}/v1/{path}?seed=1"
    with connect(url, proxy=None) as plain, connect(f"{url}&mood=calm", proxy=None) as odd:
        assert [one.response.headers.get("x-ignored-fields") for one in (plain, odd)] == [None, "mood"]


def test_a_hang_up_stops_a_whole_file(client, engine):
    loop, body = loop_of(engine), json.dumps({"input": LONG * 60, "stream": False}).encode()
    wait_until(lambda: is_idle(loop))
    with raw_request(client, ROUTE, {"Content-Type": "application/json", "Content-Length": len(body)}, body):
        wait_until(lambda: not is_idle(loop))
    wait_until(lambda: is_idle(loop))  # the text is hours long


def test_deepgrams_post_has_its_headers(client):
    headers = client.post("/v1/speak", json={"text": "Héllo."}).headers
    assert headers["dg-request-id"] == headers["x-request-id"]
    assert (headers["dg-char-count"], headers["dg-model-name"]) == ("6", "starter")
    assert uuid.UUID(headers["dg-model-uuid"]).version == 5


@pytest.mark.parametrize(("encoding", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_telephone_audio_comes_in_a_wav(client, encoding, subtype):
    raw, wav = (
        client.post(f"/v1/speak?seed=1&encoding={encoding}{more}", json={"text": TEXT})
        for more in ("", "&container=wav")
    )
    expected = soundfile.read(io.BytesIO(raw.content), format="RAW", subtype=subtype, samplerate=8000, channels=1)[0]
    samples, rate = soundfile.read(io.BytesIO(wav.content))
    assert (wav.headers["content-type"], rate) == ("audio/wav", 8000)
    assert np.array_equal(samples, expected) and samples.std() > 0.01


def test_a_websocket_to_an_unknown_path_is_told_the_paths(client):
    with pytest.raises(InvalidStatus) as caught:
        connect(f"ws://127.0.0.1:{client.base_url.port}/v1/audio/speech", proxy=None)
    assert caught.value.response.status_code == 404
    assert "/v1/speak" in json.loads(caught.value.response.body)["error"]["message"]
