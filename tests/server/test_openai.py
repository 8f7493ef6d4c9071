"""OpenAI's own package against a real server process."""

import asyncio
import base64
import io

import av
import numpy as np
import openai
import pytest

from tests.serving import CLIP, events

REQUEST = {"model": "gpt-4o-mini-tts", "voice": "alloy", "input": "Hello there.", "extra_body": {"seed": 3}}
CODECS = {"mp3": "mp3", "opus": "opus", "aac": "aac", "flac": "flac", "wav": "pcm_s16le"}


@pytest.fixture(scope="module")
def client(server):
    transport = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", http_client=transport) as client:
        yield client


@pytest.fixture(scope="module")
def pcm(client):
    return client.audio.speech.create(**REQUEST, response_format="pcm").content


def with_async_client(server, use):
    async def run():
        transport = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused", http_client=transport) as client:
            return await use(client)

    return asyncio.run(run())


def check_sound(content, name, pcm):
    """It decodes to the samples of `pcm`, but for the codec's delay and loss."""
    if name == "pcm":
        assert content == pcm
        return
    with av.open(io.BytesIO(content)) as container:
        assert container.streams.audio[0].codec_context.name.startswith(CODECS[name])
        resampler = av.AudioResampler("s16", "mono", 24000)
        frames = [out for frame in (*container.decode(audio=0), None) for out in resampler.resample(frame)]
    heard = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)
    sent = np.frombuffer(pcm, "<i2").astype(float)
    assert 0 <= len(heard) - len(sent) < 2400
    assert np.correlate(heard, sent).max() > 0.9 * np.linalg.norm(heard) * np.linalg.norm(sent)


@pytest.mark.parametrize("name", [*CODECS, "pcm"])
def test_every_format_sync_and_async(server, client, pcm, name):
    async def stream(client):
        async with client.audio.speech.with_streaming_response.create(**REQUEST, response_format=name) as response:
            return b"".join([piece async for piece in response.iter_bytes()])

    check_sound(client.audio.speech.create(**REQUEST, response_format=name).content, name, pcm)
    check_sound(with_async_client(server, stream), name, pcm)


@pytest.mark.parametrize("name", ["mp3", "pcm"])
def test_events_hold_the_audio_and_the_usage(client, pcm, name):
    create = client.audio.speech.with_streaming_response.create
    with create(**REQUEST, response_format=name, stream_format="sse") as response:
        assert response.headers["content-type"] == "text/event-stream"
        *deltas, done = events(response.iter_lines())
    assert [event["type"] for event in (*deltas, done)] == ["speech.audio.delta"] * len(deltas) + ["speech.audio.done"]
    check_sound(b"".join(base64.b64decode(event["audio"]) for event in deltas), name, pcm)
    usage = done["usage"]
    assert 0 < usage["input_tokens"] <= len(REQUEST["input"]) + 1
    assert usage["output_tokens"] == len(pcm) / 2 / 960
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]


@pytest.mark.parametrize(
    "changes",
    [{"input": ""}, {"voice": "nobody"}, {"speed": 9}, {"response_format": "midi"}, {"instructions": "Sing."}],
)
def test_bad_input_raises_the_packages_own_error(server, client, changes):
    for speak in (
        lambda: client.audio.speech.create(**REQUEST | changes),
        lambda: with_async_client(server, lambda client: client.audio.speech.create(**REQUEST | changes)),
    ):
        with pytest.raises(openai.BadRequestError) as caught:
            speak()
        assert (caught.value.type, [caught.value.param]) == ("invalid_request_error", list(changes))
        assert caught.value.request_id.startswith("req_")


def test_models_and_voices(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tts-1").id] == ["starter"]
    voice = client.audio.voices.create(name="By the SDK", audio_sample=("a.wav", CLIP), consent="cons_1")
    type(voice).model_validate(voice.to_dict())
    assert client.audio.speech.create(**REQUEST | {"voice": {"id": voice.id}}).content
    deleted = client.audio.voices.delete(voice.id)
    assert type(deleted).model_validate(deleted.to_dict()).deleted
    with pytest.raises(openai.NotFoundError):
        client.audio.voices.delete(voice.id)
