"""The routes that take forms: voices, conversions, and those of CosyVoice's own server."""

from urllib.parse import quote

import pytest

from tests.clips import file_of
from tests.serving import CLIP, pcm_of, served

VOICES = "/v1/audio/voices"
SYSTEM = "You are a helpful assistant."


@pytest.fixture(scope="module")
def client(engine):
    with served(engine) as client:
        yield client


def fault(response):
    return response.status_code, response.json()["error"]["param"]


def test_a_voice_is_added_listed_used_and_deleted_and_its_name_is_data(client, engine):
    name = "../a b/%2F?<i>声"
    form = {"name": name, "transcript": "Some words.", "consent": "Given."}
    added = client.post(VOICES, data=form, files={"audio_sample": CLIP}).raise_for_status().json()
    assert (added["name"], added["transcript"], added["builtin"]) == (name, "Some words.", False)
    assert (added["id"], name) in [(voice["id"], voice["name"]) for voice in client.get(VOICES).json()["voices"]]
    for key in (added["id"], quote(name, safe="")):
        assert client.get(f"{VOICES}/{key}").json() == added
    body = {"input": "Hello.", "voice": {"id": added["id"]}, "response_format": "pcm", "seed": 1}
    assert client.post("/v1/audio/speech", json=body).content == pcm_of(engine.stream("Hello.", name, seed=1))
    assert client.delete(f"{VOICES}/{added['id']}").json()["deleted"] is True
    assert [client.request(verb, f"{VOICES}/{added['id']}").status_code for verb in ("GET", "DELETE")] == [404, 404]
    assert fault(client.post("/v1/audio/speech", json=body)) == (400, "voice")


@pytest.mark.parametrize(
    ("form", "clip", "param"),
    [
        ({}, CLIP, "name"),
        ({"name": "john"}, CLIP, "name"),
        ({"name": "x" * 1000}, CLIP, "name"),
        ({"name": "a"}, None, "audio_sample"),
        ({"name": "a", "audio_sample": "clip.wav"}, None, "audio_sample"),
        ({"name": "a"}, b"", "audio_sample"),
        ({"name": "a"}, b"some text", "audio_sample"),
    ],
    ids=lambda value: "clip" if value is CLIP else str(value)[:20],
)
def test_a_bad_voice_names_its_field_and_is_not_stored(client, form, clip, param):
    before = client.get(VOICES).json()
    assert fault(client.post(VOICES, data=form, files={} if clip is None else {"audio_sample": clip})) == (400, param)
    assert client.get(VOICES).json() == before


def test_with_replace_false_only_a_new_name_is_stored(client):
    def add(**form):
        return client.post(VOICES, data={"name": "Once"} | form, files={"audio_sample": CLIP})

    first, again = add(replace="false", transcript="First."), add(replace="false", transcript="Second.")
    assert (first.status_code, first.headers.get("x-ignored-fields")) == (200, None)
    assert (again.status_code, again.json()["error"]["code"]) == (409, "voice_exists")
    assert again.headers["x-should-retry"] == "false"  # or OpenAI's SDK uploads the clip twice more
    assert client.get(f"{VOICES}/Once").json() == first.json()
    assert add(transcript="Third.").json()["transcript"] == "Third."
    client.delete(f"{VOICES}/Once").raise_for_status()


def test_a_built_in_voice_stays(client):
    assert client.delete(f"{VOICES}/john").status_code == 400
    assert client.get(f"{VOICES}/john").json()["builtin"] is True


def test_conversion(client, engine):
    route, form = "/v1/audio/conversions", {"response_format": "pcm", "sample_rate": "16000", "speed": "2"}
    source = file_of(engine.speak("Hello there.", seed=1).samples)
    for voice, options in (("john", {}), (None, {"ref_audio": CLIP})):
        response = client.post(route, data=form | {"voice": voice}, files={"audio": source} | options)
        assert response.content == pcm_of([engine.convert(source, voice, sample_rate=16000, speed=2, **options)])
    assert fault(client.post(route, files={"audio": b"some text"})) == (400, "audio")
    assert fault(client.post(route, files={"audio": source, "ref_audio": b""})) == (400, "ref_audio")
    assert fault(client.post(route, data={"voice": "nobody"}, files={"audio": source})) == (400, "voice")


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("route", "form", "voice", "options"),
    [
        ("sft", {"spk_id": "john"}, "john", {}),
        ("zero_shot", {"prompt_text": "Some words."}, None, {"ref_text": "Some words."}),
        ("cross_lingual", {"tts_text": f"{SYSTEM}<|endofprompt|>Hi."}, None, {}),
        ("cross_lingual", {"tts_text": "<|en|>Hi."}, None, {}),
        ("instruct", {"spk_id": "john", "instruct_text": "Be slow."}, "john", {"instructions": "Be slow."}),
        ("instruct2", {"instruct_text": f"{SYSTEM} Be slow.<|endofprompt|>"}, None, {"instructions": "Be slow."}),
    ],
)
def test_cosyvoices_routes(client, engine, monkeypatch, method, route, form, voice, options):
    calls, astream = [], engine.astream

    def recording(*args, **given):
        calls.append((args, {name: value for name, value in given.items() if name != "ticket"}))
        return astream(*args, **given | {"instructions": None, "seed": 1})  # the starter follows none

    monkeypatch.setattr(engine, "astream", recording)
    files, clip = ({}, {}) if voice else ({"prompt_wav": CLIP}, {"ref_audio": CLIP})
    response = client.request(method, f"/inference_{route}", data={"tts_text": "Hi."} | form, files=files)
    text = form.get("tts_text", "Hi.").removeprefix(f"{SYSTEM}<|endofprompt|>")
    assert calls == [((text, voice), {"sample_rate": 24000} | clip | options)]
    assert response.content == pcm_of(engine.stream("Hi.", voice, seed=1, ref_text=options.get("ref_text"), **clip))


@pytest.mark.parametrize(
    ("route", "form", "clip", "param"),
    [
        ("sft", {"spk_id": "nobody"}, CLIP, "spk_id"),
        ("sft", {"spk_id": "john", "tts_text": ""}, CLIP, "tts_text"),
        ("cross_lingual", {}, b"some text", "prompt_wav"),
        ("instruct", {"spk_id": "john", "instruct_text": "Whisper."}, CLIP, "instruct_text"),
        ("instruct2", {"instruct_text": "Whisper."}, CLIP, "instruct_text"),
    ],
    ids=lambda value: "clip" if value is CLIP else str(value)[:20],
)
def test_cosyvoices_routes_name_their_own_fields(client, route, form, clip, param):
    response = client.post(f"/inference_{route}", data={"tts_text": "Hi."} | form, files={"prompt_wav": clip})
    assert fault(response) == (400, param)
