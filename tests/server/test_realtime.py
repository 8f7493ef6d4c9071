"""/v1/realtime, through OpenAI's own package."""

import base64
import contextlib
import json
from itertools import groupby

import pytest
from openai import OpenAI
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from cosyserve import OverloadedError
from cosyserve.audio.encode import encode_whole
from cosyserve.server import limits
from cosyserve.speech import join
from tests.serving import LONG, TEXT, pcm_of, served
from tests.support import is_idle, loop_of, wait_until

KEY = "sesame"
EVENTS = TypeAdapter(RealtimeServerEvent)


@pytest.fixture(scope="module")
def client(engine):
    with served(engine, api_key=KEY) as client:
        yield client


@pytest.fixture(scope="module")
def sdk(client):
    return OpenAI(base_url=f"{client.base_url}/v1", api_key=KEY)


@pytest.fixture
def link(sdk):
    how = {"extra_query": {"seed": "1"}, "websocket_connection_options": {"proxy": None}}
    with sdk.realtime.connect(model="gpt-realtime", **how) as link:
        assert until(link, "session.created")[0].session.audio.output.format.rate == 24000
        yield link


def item(text, role="user", **more):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}], **more}


def until(link, kind):
    """Each must have the fields that OpenAI's types require."""
    heard = []
    while not heard or heard[-1].type != kind:
        heard.append(EVENTS.validate_json(link.recv_bytes()))
    return heard


def say(link, *texts, **response):
    for text in texts:
        link.conversation.item.create(item=item(text))
    link.response.create(response=response)
    return until(link, "response.done")


def audio_of(heard):
    return b"".join(base64.b64decode(one.delta) for one in heard if one.type == "response.output_audio.delta")


def transcript_of(heard):
    deltas = "".join(one.delta for one in heard if one.type == "response.output_audio_transcript.delta")
    assert heard[-1].response.output[0].content[0].transcript == deltas
    return deltas


def test_a_response_speaks_the_items_since_the_last(link, engine):
    link.conversation.item.create(item=item("Read aloud.", "system"))
    heard = say(link, "It costs **$12**.", "Thanks.")
    speech = join(list(engine.stream(iter(["It costs **$12**.\nThanks."]), seed=1)))
    assert (audio_of(heard), transcript_of(heard)) == (pcm_of([speech]), "It costs **$12**.\nThanks.")
    kinds = [kind for kind, _ in groupby("delta" if "delta" in one.type else one.type for one in heard[6:])]
    assert kinds == [
        *("response.created", "response.output_item.added", "conversation.item.added", "response.content_part.added"),
        *("delta", "response.output_audio.done", "response.output_audio_transcript.done"),
        *("response.content_part.done", "response.output_item.done", "conversation.item.done", "response.done"),
    ]
    response = heard[-1].response
    assert (response.status, response.usage.output_tokens, response.seed) == ("completed", len(speech.tokens), 1)
    assert audio_of(say(link, "Yes.")) == pcm_of(engine.stream("Yes.", seed=1))


def test_voice_format_and_speed_change_for_the_session_or_for_one_response(link, engine):
    output = {"voice": {"id": "john"}, "format": {"type": "audio/pcmu"}, "speed": 1.25}
    link.session.update(session={"type": "realtime", "instructions": "Read.", "audio": {"output": output, "input": {}}})
    (updated,) = until(link, "session.updated")
    assert (updated.session.audio.output.voice, updated.ignored_fields) == ("john", ["instructions", "audio.input"])
    once = say(link, "Yes.", audio={"output": {"voice": "ljspeech", "format": {"type": "audio/pcm"}}})
    assert audio_of(once) == pcm_of(engine.stream("Yes.", "ljspeech", seed=1, speed=1.25))
    heard, speech = say(link, TEXT), join(list(engine.stream(TEXT, "john", seed=1, speed=1.25, sample_rate=8000)))
    assert (audio_of(heard), transcript_of(heard)) == (encode_whole("mulaw", speech.samples, 8000), TEXT)


def test_speak_cancel_and_speak_again(link, engine):
    link.conversation.item.create(item=item(LONG * 20))
    link.response.create()
    heard = until(link, "response.output_audio_transcript.delta")
    link.conversation.item.create(item=item("Yes."))
    link.response.create()
    link.response.cancel()
    link.response.create()
    heard += until(link, "response.done")
    assert [one.error.code for one in heard if one.type == "error"] == ["conversation_already_has_active_response"]
    assert (heard[-1].response.status, heard[-1].response.status_details.reason) == ("cancelled", "client_cancelled")
    assert LONG.startswith(transcript_of(heard))
    assert audio_of(until(link, "response.done")) == pcm_of(engine.stream("Yes.", seed=1))
    wait_until(lambda: is_idle(loop_of(engine)))
    link.conversation.item.truncate(item_id=heard[-1].response.output[0].id, content_index=0, audio_end_ms=40)
    assert until(link, "conversation.item.truncated")[0].audio_end_ms == 40


def test_a_response_outside_the_conversation_runs_beside_it(link):
    link.conversation.item.create(item=item(LONG * 20))
    link.response.create()
    link.conversation.item.create(item=item("Later."))
    aside = say(link, conversation="none", input=[item("Yes.")], metadata={"for": "me"})[-1].response
    assert (aside.metadata, aside.output[0].content[0].transcript) == ({"for": "me"}, "Yes.")
    link.response.cancel()
    until(link, "response.done")
    assert transcript_of(say(link)) == "Later."


def test_items_can_be_put_in_order_read_and_deleted(link):
    for name, after in (("b", None), ("x", None), ("a", "root"), ("c", "b")):
        link.send({"type": "conversation.item.create", "item": item(name, id=name), "previous_item_id": after})
    link.conversation.item.retrieve(item_id="x")
    link.conversation.item.delete(item_id="x")
    assert until(link, "conversation.item.deleted")[-2].item.content[0].text == "x"
    assert transcript_of(say(link)) == "a\nb\nc"


def test_a_bad_event_is_named_and_changes_nothing(link, engine, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_CHARACTERS", 10)
    clip = {"type": "message", "role": "user", "content": [{"type": "input_audio", "audio": "AAAA"}]}
    link.conversation.item.create(item=item("Yes."))
    until(link, "conversation.item.done")
    for event, named in [
        ({"type": "input_audio_buffer.append", "audio": "AAAA"}, "takes no audio"),
        ({"type": "conversation.item.create", "item": clip}, "takes no audio"),
        ({"type": "response.create", "response": {"input": [clip]}}, "takes no audio"),
        ({"type": "response.create", "response": {"input": [], "instructions": "Say hello."}}, "no text"),
        ({"type": "response.create", "response": {"output_modalities": ["text"]}}, "response.output_modalities"),
        ({"type": "conversation.item.create", "item": {"type": "function_call_output"}}, "item.type"),
        ({"type": "conversation.item.create"}, "needs an item"),
        ({"type": "conversation.item.create", "item": item("Too long")}, "10 characters"),
        ({"type": "conversation.item.retrieve", "item_id": "gone"}, "are kept"),
        ({"type": "session.update", "session": {"audio": {"output": {"voice": "nobody"}}}}, "no voice 'nobody'"),
        ({"type": "session.update", "session": {"audio": {"output": {"voice": "john", "speed": 0}}}}, "speed"),
        ({"type": "session.update", "session": {"audio": {"output": {"format": {"rate": 5}}}}}, "sample_rate"),
        *(
            ({"type": "response.create", "response": {"audio": {"output": output}}}, named)
            for output, named in [
                ({"voice": "nobody"}, "no voice 'nobody'"),
                ({"speed": 9}, "speed"),
                ({"speed": float("nan")}, "finite"),
                ({"format": {"type": "audio/pcmu", "rate": 1 << 31}}, "sample_rate"),
            ]
        ),
        ({"type": "response.cancel"}, "No such response"),
        ({"type": ["sing"]}, "An event is"),
    ]:
        link.send_raw(json.dumps(event | {"event_id": "mine"}))
        (refusal,) = until(link, "error")
        assert named in refusal.error.message and refusal.error.event_id == "mine"
    link.send_raw("Hello")
    assert "An event is" in until(link, "error")[0].error.message
    assert audio_of(say(link)) == pcm_of(engine.stream("Yes.", seed=1))


def test_a_response_that_fails_says_so_and_the_session_goes_on(link, engine, monkeypatch, caplog):
    caplog.set_level("INFO")

    def full(*_):
        raise OverloadedError("The queue is full.", 1)

    with monkeypatch.context() as patch:
        patch.setattr(engine, "admit", full)
        link.session.update(session={"type": "realtime", "audio": {"output": {"voice": "john"}}})
        heard = say(link, TEXT)
    assert [one.error.code for one in heard if one.type == "error"] == ["overloaded"]
    assert (heard[-1].response.status, heard[-1].response.status_details.error.code) == ("failed", "overloaded")
    assert "failed: overloaded." in caplog.text
    assert audio_of(say(link, "Yes.")) == pcm_of(engine.stream("Yes.", "john", seed=1))


def test_the_query_may_name_the_voice_and_a_clean_close_is_logged_as_one(sdk, engine, caplog):
    caplog.set_level("INFO")
    how = {"extra_query": {"seed": "1", "voice": "john"}, "websocket_connection_options": {"proxy": None}}
    with sdk.realtime.connect(model="any", **how) as link:
        assert audio_of(say(link, "Yes.")) == pcm_of(engine.stream("Yes.", "john", seed=1))
    wait_until(lambda: "outcome=complete" in caplog.text)


def test_text_that_cant_be_spoken_is_a_warning(link):
    response = say(link, "Yes 你好.")[-1].response
    assert response.status == "completed" and "你好" in response.warnings[0]


@pytest.mark.parametrize("key", [KEY, "guess"])
def test_a_browsers_key_comes_as_a_subprotocol(client, key):
    url, offered = f"ws://127.0.0.1:{client.base_url.port}/v1/realtime", ["realtime", f"openai-insecure-api-key.{key}"]
    refused = contextlib.nullcontext() if key == KEY else pytest.raises(InvalidStatus, match="401")
    with refused, connect(url, subprotocols=offered, proxy=None) as link:
        assert (link.subprotocol, json.loads(link.recv())["type"]) == ("realtime", "session.created")
