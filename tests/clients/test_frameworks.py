"""Other projects' own clients, and Whisper, against a real server process: `make test-clients`."""

import base64
import contextlib
import json
import os
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest

from benchmarks.server import server_process
from tests.listening import from_pcm
from tests.serving import FLAGS, LONG
from tests.support import wait_until

pytestmark = pytest.mark.heavy

KEY = "a-key"
FIRST, SECOND = "Your table will be ready in a few minutes.", "Please call me back in the morning."
LONG_SECONDS = 150  # less than LONG takes to say


@pytest.fixture(scope="module")
def server(cache_home):
    with server_process([*FLAGS, "--api-key", KEY]) as server:
        yield server


def drive(client, server, folder, first=FIRST):
    python = os.environ.get("COSYSERVE_CLIENTS_PYTHON")
    assert python, "Run `make test-clients`."
    command = [python, Path(__file__).with_name("drive.py"), client, server.url, KEY, folder, first, LONG, SECOND]
    subprocess.run(command, env={"HOME": str(folder), "OTEL_SDK_DISABLED": "true"}, check=True, timeout=120)
    return [(folder / f"{number}.pcm").read_bytes() for number in range(3)]


def error_rate(whisper, said, audio):
    import jiwer

    (heard,) = whisper.transcribe([from_pcm(audio)])
    print(heard)
    return jiwer.wer(*(re.sub(r"[^a-z ]", "", text.lower()) for text in (said, heard)))


def seconds_sent(server, before, requests):
    def sent():
        return [float(seconds) for seconds in re.findall(r"audio_seconds=(\S+)", server.log().removeprefix(before))]

    wait_until(lambda: len(sent()) == requests)
    print(f"The server sent {sent()} s")
    return sum(sent())


@pytest.mark.parametrize(
    ("client", "requests"),
    [
        *[("pipecat-openai", 3), ("pipecat-deepgram", 1), ("pipecat-elevenlabs", 1), ("pipecat-elevenlabs-post", 3)],
        *[("livekit-openai", 3), ("livekit-deepgram", 2), ("livekit-deepgram-post", 3), ("livekit-elevenlabs-post", 3)],
    ],
)
def test_it_is_understood_and_an_interruption_stops_it(server, whisper, tmp_path, client, requests):
    before = server.log()
    first, cut, second = drive(client, server, tmp_path)
    assert cut
    for said, audio in ((FIRST, first), (SECOND, second)):  # the second holds nothing of what was interrupted
        assert error_rate(whisper, said, audio) < 0.3
    assert seconds_sent(server, before, requests) < LONG_SECONDS / 5


@pytest.mark.parametrize("client", ["pipecat-elevenlabs", "pipecat-elevenlabs-post", "livekit-elevenlabs"])
def test_it_learns_which_words_were_heard(server, whisper, tmp_path, client):
    """LiveKit doesn't tell this socket of an interruption, so here the long text's work isn't expected to stop."""
    before, after = f"{FIRST} Thank you for waiting. {SECOND} We open very early and", "close in the evening."
    first, cut, second = drive(client, server, tmp_path, f"{before} {after}")
    words = json.loads((tmp_path / "words.json").read_text())
    texts = [[word for word, _ in reply] for reply in words]
    assert (texts[0], texts[2]) == (f"{before} {after}".split(), SECOND.split())
    assert texts[1] == LONG.split()[: len(texts[1])] and 3 <= len(texts[1]) < 30
    assert words[1][2][1] < len(cut) / 48000 and words[2][0][1] < 0.3
    place = 2 * round(24000 * words[0][len(before.split())][1])  # had the listener left there, in the fourth sentence
    assert error_rate(whisper, before, first[:place]) < 0.2
    assert error_rate(whisper, after, first[place:]) < 0.3
    assert error_rate(whisper, SECOND, second) < 0.3


def test_the_elevenlabs_package(server, whisper):
    from elevenlabs import ElevenLabs

    before = server.log()
    speak = partial(
        ElevenLabs(base_url=server.url, api_key=KEY).text_to_speech.stream, "john", output_format="pcm_24000"
    )
    assert error_rate(whisper, FIRST, b"".join(speak(text=FIRST))) < 0.3
    with contextlib.closing(speak(text=LONG)) as long:
        assert next(long)
    assert error_rate(whisper, SECOND, b"".join(speak(text=SECOND))) < 0.3
    assert seconds_sent(server, before, 3) < LONG_SECONDS / 5


def test_openais_realtime_client(server, whisper):
    from openai import OpenAI

    def speak(text, interrupt=False):
        content, audio = [{"type": "input_text", "text": text}], b""
        link.conversation.item.create(item={"type": "message", "role": "user", "content": content})
        link.response.create()
        while (event := link.recv()).type != "response.done":
            if event.type == "response.output_audio.delta":
                if interrupt and not audio:
                    link.response.cancel()
                audio += base64.b64decode(event.delta)
        return audio

    before, sdk = server.log(), OpenAI(base_url=f"{server.url}/v1", api_key=KEY)
    with sdk.realtime.connect(model="gpt-realtime", websocket_connection_options={"proxy": None}) as link:
        first, cut, second = speak(FIRST), speak(LONG, interrupt=True), speak(SECOND)
    assert cut and max(error_rate(whisper, FIRST, first), error_rate(whisper, SECOND, second)) < 0.3
    assert seconds_sent(server, before, 1) < LONG_SECONDS / 5
