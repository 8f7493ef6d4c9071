"""ElevenLabs' routes, through its own package, and its sockets as pipecat and LiveKit use them."""

import base64
import contextlib
import io
import json
import wave
from itertools import accumulate

import av
import numpy as np
import pytest
from elevenlabs import ElevenLabs, VoiceSettings
from elevenlabs.core import ApiError
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from cosyserve import InvalidLogitsError
from cosyserve.server import limits
from tests.serving import CLIP, LONG, TEXT, pcm_of, served
from tests.support import is_idle, loop_of, wait_until
from tests.tls import make_certificate

KEY, PAUSE = "sesame", bytes(9600)
MARKED = "It costs **$3.50** today.\nThanks 😀"
PCM = {"output_format": "pcm_24000", "seed": 1}


@pytest.fixture(scope="module")
def client(engine):
    with served(engine, api_key=KEY) as client:
        yield client


@pytest.fixture(scope="module")
def sdk(client):
    return ElevenLabs(base_url=str(client.base_url), api_key=KEY)


def said(engine, text, **options):
    return pcm_of(engine.stream(text, "john", seed=1, **options))


def socket(client, path="multi-stream-input", query="", key=KEY, voice="john"):
    query = query if "output_format" in query else f"output_format=pcm_24000&{query}"
    url = f"ws://127.0.0.1:{client.base_url.port}/v1/text-to-speech/{voice}/{path}?seed=1&{query}"
    return connect(url, proxy=None, additional_headers={"xi-api-key": key} if key else {})


def send(link, *messages, **common):
    for message in messages:
        link.send(json.dumps(({"text": message} if isinstance(message, str) else message) | common))


def until_final(link, count=1):
    heard = []
    while sum(bool(message.get("isFinal")) for message in heard) < count:
        heard.append(json.loads(link.recv(60)))
    return heard


def until_closed(link):
    heard = []
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            heard.append(json.loads(link.recv(60)))
    return heard, closed.value.rcvd.code


def audio_of(heard, context=None):
    return b"".join(base64.b64decode(one.get("audio") or "") for one in heard if one.get("contextId") == context)


def decoded(data):
    with av.open(io.BytesIO(data)) as file:
        frames = list(file.decode(audio=0))
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def test_whole_and_streamed_are_the_engines_speech(sdk, engine):
    how = {"voice_settings": VoiceSettings(speed=1.2), "language_code": "de", "apply_text_normalization": "auto"}
    expected = said(engine, "Room 12.", speed=1.2, language="de")
    assert b"".join(sdk.text_to_speech.convert("john", text="Room 12.", **how, **PCM)) == expected
    assert b"".join(sdk.text_to_speech.stream("john", text="Room 12.", **how, **PCM)) == expected
    raw = sdk.text_to_speech.convert("john", text="Room 12.", apply_text_normalization="off", **PCM)
    assert b"".join(raw) == said(engine, "Room 12.", normalize=False) != said(engine, "Room 12.")


@pytest.mark.parametrize("name", ["mp3_22050_32", "mp3_44100_192", "opus_48000_64", "wav_16000", "ulaw_8000"])
def test_output_format_gives_its_codec_rate_and_bit_rate(sdk, engine, name):
    data = b"".join(sdk.text_to_speech.convert("john", text="Yes.", seed=1, output_format=name))
    seconds, (codec, rate, *kilobits) = len(said(engine, "Yes.")) / 48000, name.split("_")
    if codec == "ulaw":
        assert len(data) == pytest.approx(8000 * seconds, abs=2)
        return
    samples, found = decoded(data)
    assert (found, len(samples) / found) == (int(rate), pytest.approx(seconds, abs=0.09))
    if codec == "mp3":
        assert 8 * len(data) / (len(samples) / found) == pytest.approx(1000 * int(kilobits[0]), rel=0.02)
    if codec == "wav":
        with wave.open(io.BytesIO(data)) as file:
            assert file.getnframes() == len(samples)


def test_livekits_name_for_the_default_format(sdk):
    short, full = (
        sdk.text_to_speech.convert("john", text="Yes.", seed=1, output_format=f"mp3_44100{end}") for end in ("", "_128")
    )
    assert b"".join(short) == b"".join(full)


def test_timestamps_spell_the_text_as_it_was_sent(sdk, engine):
    speech = engine.speak(MARKED, "john", seed=1, timestamps=True)
    whole = sdk.text_to_speech.convert_with_timestamps("john", text=MARKED, **PCM)
    parts = list(sdk.text_to_speech.stream_with_timestamps("john", text=MARKED, **PCM))
    assert base64.b64decode(whole.audio_base_64) == said(engine, MARKED)
    assert b"".join(base64.b64decode(part.audio_base_64) for part in parts) == said(engine, MARKED)
    assert "".join(whole.alignment.characters) == MARKED
    starts = whole.alignment.character_start_times_seconds
    timed = [part.alignment.character_start_times_seconds for part in parts if part.alignment]
    assert [start for part in timed for start in part] == starts and all(timed)  # pipecat warns of an empty one
    assert [starts[word.text_start] for word in speech.words] == pytest.approx([word.start for word in speech.words])
    assert whole.alignment.character_end_times_seconds[-1] == pytest.approx(speech.duration, abs=0.001)


def test_a_line_fits_aiohttps_reader(client):
    path = "/v1/text-to-speech/john/stream/with-timestamps?output_format=pcm_48000"
    lines = client.post(path, json={"text": TEXT}, headers={"xi-api-key": KEY}).content.splitlines()
    assert sum(map(len, lines)) > 200_000 and max(map(len, lines)) < 1 << 16


def test_settings_with_no_effect_are_named_and_their_voices_mean_the_default(client, engine, caplog):
    body = {"text": "Yes.", "seed": 1, "voice_settings": {"stability": 1, "speed": 1}, "previous_text": "No."}
    path = "/v1/text-to-speech/21m00Tcm4TlvDq8ikWAM?output_format=pcm_24000"
    answer = client.post(path, json=body, headers={"xi-api-key": KEY})
    assert answer.headers["x-ignored-fields"] == "voice_settings.stability, previous_text"
    assert answer.content == pcm_of(engine.stream("Yes.", seed=1)) and "stands in" in caplog.text


@pytest.mark.parametrize(
    ("voice", "how", "param"),
    [
        ("nobodyofthatlongname", {}, "voice_id"),
        ("john", {"output_format": "mp3_16000"}, "output_format"),
        ("john", {"request_options": {"additional_body_parameters": {"sample_rate": 8000}}}, "sample_rate"),
        ("john", {"voice_settings": VoiceSettings(speed=0)}, "speed"),
    ],
)
def test_bad_input_is_named(sdk, voice, how, param):
    with pytest.raises(ApiError) as caught:
        sdk.text_to_speech.convert_with_timestamps(voice, text=TEXT, **how)
    assert (caught.value.status_code, caught.value.body["error"]["param"]) == (400, param)


def test_voices_are_added_listed_and_deleted_and_never_replaced(sdk, client):
    others = {voice.voice_id for voice in sdk.voices.get_all().voices if voice.category == "cloned"}  # other tests'
    added = sdk.voices.ivc.create(name="Eleven", files=[CLIP, CLIP])
    try:
        assert "first of 2" in added.warnings[-1]
        with pytest.raises(ApiError) as caught:
            sdk.voices.ivc.create(name="eleven", files=[CLIP])
        assert caught.value.body["error"]["code"] == "voice_exists"
        assert {"john", "Eleven"} <= {voice.name for voice in sdk.voices.get_all().voices}
        for how in ({"search": "ELEV"}, {"voice_ids": [added.voice_id, "gone"]}):
            assert [voice.voice_id for voice in sdk.voices.search(**how).voices] == [added.voice_id]
        stored = sdk.voices.search(voice_type="non-community").voices
        assert {voice.voice_id for voice in stored} == others | {added.voice_id}
        assert sdk.voices.search(voice_type="community").voices == []
        with pytest.raises(ApiError, match="voice_type must be"):
            sdk.voices.search(voice_type="mine")
        assert sdk.voices.with_raw_response.search(collection_id="x").headers["x-ignored-fields"] == "collection_id"
        for how in ({"category": "premade"}, {"voice_type": "default"}):
            assert [voice.name for voice in sdk.voices.search(**how).voices] == ["ljspeech", "john"]
        assert sdk.voices.get(added.voice_id).category == "cloned"
        assert b"".join(sdk.text_to_speech.stream(added.voice_id, text="Yes."))
    finally:
        assert sdk.voices.delete(added.voice_id).status == "ok"
    assert client.get(f"/v1/voices/{added.voice_id}", headers={"xi-api-key": KEY}).status_code == 404


def test_each_sdk_gets_its_own_list_of_models(sdk, client, engine):
    with served(engine) as keyless:
        assert ElevenLabs(base_url=str(keyless.base_url), api_key=None).models.list()[0].model_id == "starter"
    assert [model.model_id for model in sdk.models.list()] == ["starter"]
    assert client.get("/v1/models", headers={"authorization": f"Bearer {KEY}"}).json()["data"][0]["id"] == "starter"


def test_the_sdks_socket_which_insists_on_tls(engine, tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", certificate.ca_file)
    monkeypatch.setenv("no_proxy", "*")
    with served(engine, api_key=KEY, **certificate.settings) as client:
        speech = ElevenLabs(base_url=str(client.base_url), api_key=KEY).text_to_speech
        samples, rate = decoded(b"".join(speech.convert_realtime("john", text=iter(["Your ta", "ble is ready."]))))
        assert rate == 44100 and len(samples) > rate and samples.std() > 0.01
        with pytest.raises(ApiError, match="speed"):
            list(speech.convert_realtime("john", text=iter(["Hi."]), voice_settings=VoiceSettings(speed=9)))


def test_stream_input_speaks_at_a_flush_and_ends_at_an_empty_text(client, engine):
    with socket(client, "stream-input") as link:
        send(link, {"text": " ", "voice_settings": {"speed": 1.5}}, "It costs $1", {"text": "2", "flush": True})
        first = [json.loads(link.recv(60))]
        send(link, " ", "Yes.", "")
        rest, code = until_closed(link)
    expected = said(engine, "It costs $12", speed=1.5) + PAUSE + said(engine, "Yes.", speed=1.5)
    assert (audio_of(first + rest), rest[-1], code) == (expected, {"audio": None, "isFinal": True}, 1000)


@pytest.mark.parametrize("sync", [False, True])
def test_alignment_goes_on_across_flushes(client, engine, sync):
    with socket(client, query=f"sync_alignment={sync}") as link:
        send(link, " ", {"text": TEXT, "flush": True}, {"text": "Thank you.", "flush": True}, context_id="a")
        send(link, {"context_id": "a", "close_context": True})
        parts = [one["alignment"] for one in until_final(link) if one.get("alignment")]
    lengths = [0 if sync else part["charStartTimesMs"][-1] + part["charDurationsMs"][-1] for part in parts]
    starts = [
        before + start
        for part, before in zip(parts, accumulate(lengths, initial=0), strict=False)
        for start in part["charStartTimesMs"]
    ]
    assert "".join(one for part in parts for one in part["chars"]) == f"{TEXT} Thank you. "
    first, second = (engine.speak(text, "john", seed=1, timestamps=True) for text in (TEXT, "Thank you."))
    expected = [(word.text_start, word.start) for word in first.words]
    expected += [(len(TEXT) + 1 + word.text_start, first.duration + 0.2 + word.start) for word in second.words]
    assert [starts[place] for place, _ in expected] == [round(1000 * seconds) for _, seconds in expected]


@pytest.mark.parametrize("name", ["mp3_22050_32", "mp3_44100_128", "opus_48000_64", "wav_24000"])
def test_a_context_is_one_file_and_a_flush_brings_out_all_its_sound(client, engine, name):
    seconds = len(said(engine, "Yes.")) / 48000
    with socket(client, query=f"output_format={name}") as link:
        send(link, {"text": "Yes.", "flush": True}, {"text": "Yes.", "flush": True}, {"close_context": True})
        heard = until_final(link)
    second = [index for index, one in enumerate(heard) if "Y" in (one.get("alignment") or {}).get("chars", "")][1]
    samples, rate = decoded(audio_of(heard, "default"))
    assert len(samples) / rate == pytest.approx(2 * (seconds + 0.2), abs=0.09)
    flushed = max(index for index in range(second) if heard[index].get("alignment")) + 2
    assert len(decoded(audio_of(heard[:flushed], "default"))[0]) / rate >= seconds


def test_auto_mode_speaks_each_sentence_at_once_and_keeps_them_apart(client, engine):
    with socket(client, query="auto_mode=true") as link:
        send(link, "It is ready.")
        heard = [json.loads(link.recv(60))]
        send(link, "Come in.", {"close_socket": True})
        rest, code = until_closed(link)
    assert (audio_of(heard + rest, "default"), code) == (said(engine, iter(["It is ready. Come in."])), 1000)


@pytest.mark.parametrize("before", [[], [{"flush": True}, {"close_context": True}]], ids=["unflushed", "closed"])
def test_speak_interrupt_and_speak_again(client, engine, before):
    with socket(client) as link:
        send(link, LONG * 20, *before, context_id="long")
        assert json.loads(link.recv(60))["audio"]
        send(link, {"close_context": True}, {"text": ""}, context_id="long")
        send(link, {"text": "Yes.", "flush": True}, {"close_context": True}, context_id="next")
        heard = until_final(link, 2)
        wait_until(lambda: is_idle(loop_of(engine)))
    assert [one["contextId"] for one in heard if one.get("isFinal")] == ["long", "next"]
    assert [(one["contextId"], one["warning"]) for one in heard if "warning" in one] == [("long", "interrupted")]
    assert audio_of(heard, "next") == said(engine, "Yes.") + PAUSE


def test_a_context_doesnt_wait_for_another_and_a_hang_up_stops_all(client, engine):
    with socket(client) as link:
        for name, text in (("long", LONG * 20), ("next", "Yes.")):
            send(link, {"text": text, "flush": True}, {"close_context": True}, context_id=name)
        assert until_final(link)[-1]["contextId"] == "next"
        link.close_socket()
    wait_until(lambda: is_idle(loop_of(engine)))


def test_settings_may_come_alone_and_text_with_the_close_but_not_after_it(client, engine):
    with socket(client) as link:
        send(link, {"voice_settings": {"speed": 2}}, {"text": TEXT, "close_context": True})
        send(link, {"close_socket": True}, "Too late.")
        heard, _ = until_closed(link)
    assert audio_of(heard, "default") == said(engine, TEXT, speed=2) + PAUSE
    assert [one["warning"] for one in heard if "warning" in one] == ["closed"]


def test_a_name_that_waits_for_its_first_use_holds_up_nothing(client, engine):
    with socket(client) as link:
        for name, text in (("long", LONG * 20), ("long", "Zebra."), ("next", "Yes.")):
            send(link, {"text": text, "flush": True}, {"close_context": True}, context_id=name)
        heard = until_final(link)
        assert heard[-1]["contextId"] == "next"
        send(link, {"close_context": True}, context_id="long")
        heard += until_final(link, 2)
        wait_until(lambda: is_idle(loop_of(engine)))
    assert not any("Z" in one["alignment"]["chars"] for one in heard if one.get("alignment"))


@pytest.mark.parametrize("limit", [1, 16])
def test_a_name_that_is_used_again_follows_its_first_use(client, engine, monkeypatch, limit):
    monkeypatch.setattr(limits, "MAX_CONVERSATIONS", limit)
    with socket(client) as link:
        for text in (TEXT, "Yes."):
            send(link, {"text": text, "flush": True}, {"close_context": True})
        assert audio_of(until_final(link, 2), "default") == said(engine, TEXT) + PAUSE + said(engine, "Yes.") + PAUSE


def test_at_the_limit_a_silent_context_makes_room(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONVERSATIONS", 2)
    with socket(client) as link:
        for name, text in zip("abcd", ("Good", " ", "Good", "Good"), strict=True):
            send(link, text, context_id=name)
        (final, error), code = until_closed(link)
    assert (final["contextId"], code) == ("b", 1008) and "2 texts at once" in error["message"]


@pytest.mark.parametrize(
    ("message", "named"),
    [("Hello", "JSON object"), (b"{}", "JSON object"), ('{"text": 1}', "text:"), ("[" * 250_001, "commas")],
    ids=["text", "binary", "number", "marks"],
)
def test_a_bad_message_ends_the_socket_with_its_cause(client, message, named):
    with socket(client) as link:
        link.send(message)
        (error,), code = until_closed(link)
    assert named in error["message"] and code == 1008


def test_a_failure_is_never_final(client, engine, monkeypatch):
    astream = engine.astream

    async def failing(*what, **how):
        async with contextlib.aclosing(astream(*what, **how)) as chunks:
            yield await anext(chunks)
        raise InvalidLogitsError("The logits are not finite.")

    with socket(client) as link:
        monkeypatch.setattr(engine, "astream", failing)
        send(link, {"text": TEXT, "flush": True}, {"close_context": True})
        heard, code = until_closed(link)
    assert heard[0]["audio"] and not any(one.get("isFinal") for one in heard)
    assert (heard[-1]["error"], code) == ("invalid_logits", 1011)


@pytest.mark.parametrize(
    ("how", "status"), [({"key": "guess"}, 401), ({"voice": "x"}, 400), ({"query": "top_k=x"}, 400)]
)
def test_a_bad_handshake_gets_an_http_error(client, how, status):
    with pytest.raises(InvalidStatus) as caught:
        socket(client, **how)
    assert caught.value.response.status_code == status


@pytest.mark.parametrize("key", [{"xi-api-key": KEY}, {"xi_api_key": KEY}, {"authorization": f"Bearer {KEY}"}])
def test_the_key_may_come_in_the_first_message(client, engine, key):
    with socket(client, "stream-input", key=None) as link:
        send(link, {"text": "Yes."} | key, "")
        assert audio_of(until_final(link)) == said(engine, "Yes.")


@pytest.mark.parametrize("key", [{}, {"xi-api-key": "guess"}, {"xi-api-key": ""}, {"xi-api-key": None}])
def test_without_it_nothing_is_spoken_or_told(client, key):
    with socket(client, key=None, voice="nobody") as link:
        send(link, {"text": "Yes.", "flush": True} | key)
        (error,), code = until_closed(link)
    assert (error["error"], code) == ("invalid_api_key", 1008)


def test_sockets_with_no_key_or_no_text_are_bounded(engine, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEYLESS_SOCKETS", 1)
    with served(engine, api_key=KEY, header_timeout=1, idle_timeout=0.5) as client:
        with socket(client, key=None) as waiting:
            with pytest.raises(InvalidStatus, match="401"):
                socket(client, key=None)
            with socket(client) as idle:
                assert until_closed(idle) == ([], 1000)
            assert until_closed(waiting)[1] == 1008
        with socket(client, "stream-input") as link:  # it ends with its one file
            send(link, " ")
            until_final(link)
            with contextlib.suppress(ConnectionClosed):
                send(link, "Yes.", "")
            assert until_closed(link) == ([], 1000)
        with socket(client, key=None) as link:  # its place is free again
            send(link, {"close_socket": True, "xi-api-key": KEY})
            assert until_closed(link) == ([], 1000)
