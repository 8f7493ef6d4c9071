"""pipecat's and LiveKit's own TTS classes against a real server process: `make test-clients`."""

import os
import re
import subprocess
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


@pytest.mark.parametrize(
    "client", ["pipecat-openai", "pipecat-deepgram", "livekit-openai", "livekit-deepgram", "livekit-deepgram-post"]
)
def test_it_is_understood_and_an_interruption_stops_it(server, whisper, tmp_path, client):
    import jiwer

    python, before = os.environ.get("COSYSERVE_CLIENTS_PYTHON"), server.log()
    assert python, "Run `make test-clients`."
    command = [python, Path(__file__).with_name("drive.py"), client, server.url, KEY, tmp_path, FIRST, LONG, SECOND]
    subprocess.run(command, env={"HOME": str(tmp_path), "OTEL_SDK_DISABLED": "true"}, check=True, timeout=120)
    first, cut, second = ((tmp_path / f"{number}.pcm").read_bytes() for number in range(3))
    assert cut

    for said, audio in ((FIRST, first), (SECOND, second)):  # the second holds nothing of what was interrupted
        (heard,) = whisper.transcribe([from_pcm(audio)])
        print(f"{client}: {heard}")
        assert jiwer.wer(*(re.sub(r"[^a-z ]", "", text.lower()) for text in (said, heard))) < 0.3

    def sent():
        return [float(seconds) for seconds in re.findall(r"audio_seconds=(\S+)", server.log().removeprefix(before))]

    wait_until(lambda: len(sent()) == {"pipecat-deepgram": 1, "livekit-deepgram": 2}.get(client, 3))
    print(f"{client}: the server sent {sent()} s")
    assert sum(sent()) < LONG_SECONDS / 5
