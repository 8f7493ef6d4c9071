"""A length is checked before its content is looked at: a string's, and a body's."""

import json
import unicodedata
from urllib.parse import quote

import pytest
from fastapi import UploadFile
from fastapi.exceptions import RequestValidationError
from websockets.exceptions import InvalidStatus

from cosyserve import ConfigurationError, InvalidRequestError
from cosyserve.cli.main import main
from cosyserve.server.routes import status
from cosyserve.voices.names import Names
from tests.serving import CLIP, raw_request, served, status_of, websocket
from tests.support import record_calls

ACCENTS = "a" + "\u0301" * 500 + "\u0316" * 500  # putting them in order takes the square of their number
SPEECH, VOICES = "/v1/audio/speech", "/v1/audio/voices"
FORM = {"Content-Type": "multipart/form-data; boundary=x"}


@pytest.fixture(scope="module")
def client(engine):
    with served(engine, admin_key="boss") as client:
        yield client


@pytest.fixture
def unread(monkeypatch):
    """Fails the test if the accents are ever normalised."""
    lengths = record_calls(monkeypatch, unicodedata, "normalize", lambda _, text: len(text))
    yield
    assert max(lengths, default=0) < len(ACCENTS)


@pytest.mark.parametrize(
    ("method", "url", "content", "param"),
    [
        ("POST", SPEECH, {"json": {"input": "Hi.", "voice": ACCENTS}}, "voice"),
        ("POST", SPEECH, {"json": {"input": "Hi.", "voice": {"id": ACCENTS}}}, "voice"),
        ("POST", SPEECH, {"json": {"input": "Hi.", "language": "en" + " " * 999}}, "language"),
        ("POST", "/v1/speak", {"json": {"text": "Hi."}, "params": {"model": ACCENTS}}, "model"),
        ("POST", "/v1/speak", {"json": {"text": "Hi."}, "params": {"model": "aura-" + ACCENTS[5:]}}, "model"),
        ("POST", "/inference_sft", {"data": {"tts_text": "Hi.", "spk_id": ACCENTS}}, "spk_id"),
        ("POST", "/v1/audio/conversions", {"data": {"voice": ACCENTS}, "files": {"audio": CLIP}}, "voice"),
        ("POST", VOICES, {"data": {"name": ACCENTS}, "files": {"audio_sample": CLIP}}, "name"),
        ("GET", f"{VOICES}/{quote(ACCENTS)}", {}, "voice"),
        ("DELETE", f"{VOICES}/{quote(ACCENTS)}", {}, "voice"),
    ],
    ids=lambda value: value[:22] if isinstance(value, str) else "",
)
def test_a_long_name_is_refused_unread(client, unread, method, url, content, param):
    response = client.request(method, url, **content)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert "1,001 characters; the limit is 100" in error["message"]


def test_a_long_name_is_refused_unread_in_a_handshake_in_python_and_by_a_command(client, engine, unread, capsys):
    with pytest.raises(InvalidStatus, match="400") as refusal:
        websocket(client, f"model={quote(ACCENTS)}").__enter__()
    assert json.loads(refusal.value.response.body)["error"]["param"] == "model"
    for call in (lambda name: engine.speak("Hi.", name), engine.get_voice, engine.remove_voice):
        with pytest.raises(InvalidRequestError, match="1,001 characters"):
            call(ACCENTS)
    for aliases in ({ACCENTS: "john"}, {"her": ACCENTS}):
        with pytest.raises(ConfigurationError, match="1 to 500 characters"):
            Names(False, aliases)
    assert main(["voices", "remove", ACCENTS]) == 1
    assert "1,001 characters" in capsys.readouterr().err


@pytest.mark.parametrize("digits", [4000, 5000], ids=["long", "too long to write"])
@pytest.mark.parametrize("name", ["seed", "top_k", "temperature", "speed", "sample_rate", "language", "voice"])
def test_a_huge_number_is_not_echoed(engine, name, digits):
    with pytest.raises(InvalidRequestError) as caught:
        engine.speak("Hi.", **{name: 10**digits})
    assert caught.value.param == name
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize("name", ["instructions", "language"])
def test_a_long_option_is_refused_before_a_clip_is_read(engine, name):
    with pytest.raises(InvalidRequestError, match="5,000 characters"):
        engine.speak("Hi.", ref_audio=b"not audio", **{name: "a" * 5000})


def test_a_refused_body_is_not_written_out(client, monkeypatch):
    written = record_calls(monkeypatch, RequestValidationError, "__str__")
    assert client.post(SPEECH, files={"audio": CLIP}).status_code == 400
    assert not written


def test_json_of_very_many_values_is_refused_unparsed_and_a_text_of_commas_is_not(client):
    many, commas = {"extra": [[]] * 130_000}, "," * 200_000
    response = client.post(SPEECH, json={"input": "Hi."} | many)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")
    assert client.post(SPEECH, json={"input": commas, "voice": "nobody"}).json()["error"]["code"] == "voice_not_found"
    with websocket(client) as socket:
        socket.send(json.dumps({"type": "Flush"} | many))
        assert [json.loads(socket.recv())["type"] for _ in range(2)] == ["Metadata", "Warning"]


def test_a_long_method_or_address_does_not_fill_the_log(client, caplog):
    caplog.set_level("INFO", "cosyserve")
    for _ in range(2):  # the first one's line is written by the time that the second is answered
        client.request("X" * 5000, "/health", headers={"x-forwarded-for": "y" * 5000})
    assert 0 < max(len(line) for line in caplog.messages if "XXX" in line) < 300


@pytest.mark.parametrize("path", [SPEECH, "/v1/speak", "/inference_sft", "/update_weights_from_disk", "/absent"])
def test_multipart_gets_no_more_room_on_a_route_that_takes_no_file(client, path):
    headers = FORM | {"Authorization": "Bearer boss", "Content-Length": (16 << 20) + 1, "Expect": "100-continue"}
    with raw_request(client, path, headers) as connection:
        assert status_of(connection) == 413


def test_multipart_of_no_stated_length_is_refused_at_a_json_routes_limit(client):
    response = client.post(SPEECH, content=iter([bytes(1 << 20)] * 17), headers=FORM)
    assert (response.status_code, response.json()["error"]["message"]) == (413, "The body is over the limit of 16 MiB.")


def test_any_route_that_takes_a_file_gets_the_limit_for_uploads(engine, monkeypatch):
    def routes(engine, usual=status.routes):
        @(router := usual(engine)).post("/new/{name}")
        def new(name: str, clip: UploadFile): ...

        return router

    def answer(path, headers, size):
        with raw_request(client, path, headers | {"Content-Length": size, "Expect": "100-continue"}) as connection:
            return status_of(connection)

    monkeypatch.setattr(status, "routes", routes)
    with served(engine) as client:
        for path in (VOICES, "/v1/audio/conversions", "/inference_zero_shot", "/new/one"):
            assert [answer(path, FORM, size) for size in (128 << 20, (128 << 20) + 1)] == [100, 413]
            assert answer(path, {"Content-Type": "application/x-www-form-urlencoded"}, (16 << 20) + 1) == 413
