"""A real server in front of a real Ray cluster of two nodes."""

import json
import os
import re
import secrets
import signal
import subprocess
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from benchmarks.server import server_process
from tests.folders import changed_starter
from tests.operating import ADMIN_FLAGS, Operator, same_sound
from tests.serving import CLIP, LONG, events, websocket
from tests.support import ROOT, wait_until


@pytest.fixture(scope="module")
def front():
    command, pipes = [sys.executable, "-m", "tests.ray_nodes"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | env, text=True, **pipes) as nodes:
        address = next(line for line in nodes.stdout if line.startswith("Ray is at")).split()[-1]
        assert address.startswith("127.0.0.1:")
        flags = [*ADMIN_FLAGS, "--replicas", "2", "--ray-address", address]
        with server_process(flags, env) as server:
            yield server


@pytest.fixture
def operator(front):
    with Operator(front.url) as operator:
        yield operator
        wait_until(operator.is_idle)


def processes(front):
    return dict(re.findall(r"Replica (\d) is ready, in process (\d+)", front.log()))


def test_a_voice_enrolled_once_speaks_on_both_cells(operator):
    added = operator.client.post("/v1/audio/voices", data={"name": "mine"}, files={"audio_sample": CLIP})
    assert added.is_success
    expected = operator.speak(voice="mine").content
    wait_until(operator.is_idle)
    with operator.stream(LONG, voice="mine"), operator.stream(LONG, voice="mine"):
        assert operator.metrics("cosyserve_requests") == [1, 1]
    with ThreadPoolExecutor(4) as pool:
        assert all(same_sound(a.content, expected) for a in pool.map(lambda _: operator.speak(voice="mine"), range(4)))


@pytest.mark.heavy
def test_word_times_come_back_from_a_replica(operator):
    body = {"input": "It costs $3.", "timestamps": True, "stream_format": "sse", "response_format": "pcm", "seed": 1}
    answer = operator.client.post("/v1/audio/speech", json=body)
    words = [word for event in events(answer.text.splitlines()) for word in event.get("words", ())]
    assert [(word["text"], word["estimated"]) for word in words] == [("It", False), ("costs", False), ("$3.", False)]


def test_the_voices_that_ssml_names_travel_with_a_whole_text_and_with_a_streamed_one(operator):
    text, options = '<speak><voice name="john+ljspeech">Yes.</voice><break time="1s"/></speak>', {"seed": 1}
    body = options | {"response_format": "pcm", "lexicon": {"Yes": "No"}}
    expected = operator.client.post(
        "/v1/audio/speech", json=body | {"input": "No.[pause:1s]", "voice": "john+ljspeech"}
    )
    assert same_sound(operator.client.post("/v1/audio/speech", json=body | {"input": text}).content, expected.content)
    with websocket(operator.client, "seed=1") as socket:
        for fragment in (text[:20], text[20:].replace("Yes", "No")):
            socket.send(json.dumps({"type": "Speak", "text": fragment}))
        socket.send(json.dumps({"type": "Close"}))
        assert same_sound(b"".join(message for message in socket if isinstance(message, bytes)), expected.content)
    refused = operator.client.post("/v1/audio/speech", json={"input": text.replace("john", "nobody")})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "voice_not_found")


def test_errors_and_streamed_text_pass_through(operator):
    refused = operator.speak(speed=9)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "speed")
    told = operator.client.post("/v1/audio/speech", json={"input": "Yes да.", "seed": 7}).headers
    assert (told["x-seed"], told["x-skipped-text"]) == ("7", "%D0%B4%D0%B0")
    with websocket(operator.client) as socket:
        for message in (*({"type": "Speak", "text": letter} for letter in "Good evening."), {"type": "Flush"}):
            socket.send(json.dumps(message))
        audio = b""
        while "Flushed" not in str(message := socket.recv(120)):
            audio += message if isinstance(message, bytes) else b""
    assert 0.5 < len(audio) / 48000 < 3


def test_offload_and_weight_checks_reach_every_cell(operator):
    before = operator.speak().content
    assert operator.admin("/release_memory_occupation").json()["cells"] == [{"cell": 0}, {"cell": 1}]
    assert operator.speak().status_code == 503
    assert operator.admin("/resume_memory_occupation").status_code == 200
    for action in ("snapshot", "reset_tensors"):
        assert operator.admin("/weights_checker", action=action).status_code == 200
    differing = operator.admin("/weights_checker", action="compare")
    assert differing.status_code == 400
    assert all(f"Replica {index}" in differing.text for index in range(2))
    assert operator.admin("/update_weights_from_disk", model_path="starter").status_code == 200
    assert operator.admin("/update_weights_from_disk", model_path="seeded").status_code == 400
    assert operator.admin("/weights_checker", action="compare").status_code == 200
    assert operator.speak().content == before


def test_a_killed_cell_loses_only_what_was_playing_and_comes_back_with_the_current_weights(front, operator, tmp_path):
    folder = changed_starter(tmp_path, "flow.pt", lambda tensor: tensor * 1.05)
    assert operator.admin("/update_weights_from_disk", model_path=str(folder)).status_code == 200
    assert operator.admin("/weights_checker", action="snapshot").status_code == 200
    expected, victim = operator.speak(voice="john").content, int(processes(front)["0"])
    wait_until(operator.is_idle)
    with operator.stream(LONG[:400]) as one, operator.stream(LONG[:400]) as other, ThreadPoolExecutor(8) as pool:
        os.kill(victim, signal.SIGSTOP)  # so that what it is sent from now on surely has no audio
        unheard = [pool.submit(operator.speak, voice="john") for _ in range(8)]
        wait_until(lambda: operator.metrics("cosyserve_requests")[0] > 1)
        os.kill(victim, signal.SIGKILL)
        assert all(same_sound(answer.result().content, expected) for answer in unheard)
        endings = [pool.submit(response.read).exception() for response in (one, other)]
    assert {type(ending) for ending in endings} == {type(None), httpx.RemoteProtocolError}
    assert "moves from replica 0" in front.log()
    wait_until(lambda: operator.metrics("cosyserve_up") == [1, 1])
    assert int(processes(front)["0"]) != victim
    assert len(operator.admin("/weights_checker", action="compare").json()["cells"]) == 2


@pytest.mark.heavy
def test_an_lm_alone_brings_back_a_group_that_died_scrambled(front, operator, tmp_path):
    lm = changed_starter(tmp_path, "llm.pt", lambda tensor: tensor * 1.01) / "llm.pt"
    assert operator.admin("/weights_checker", action="reset_tensors").status_code == 200
    for pid in processes(front).values():
        os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: operator.client.get("/health").status_code == 503)
    assert operator.admin("/update_weights_from_disk", model_path=str(lm), weight_version="9").status_code == 200
    wait_until(lambda: operator.metrics("cosyserve_up") == [1, 1])
    ranks = operator.admin("/weights_checker", action="checksum").json()["ranks"]
    assert [rank["parallelism_info"] for rank in ranks] == [[{"rank": 0}], [{"rank": 1}]]
    assert ranks[0]["checksums"] == ranks[1]["checksums"]
    assert operator.admin("/pause_generation").status_code == operator.admin("/flush_cache").status_code == 200
    assert operator.speak().status_code == 503
    assert operator.admin("/continue_generation").status_code == 200
    takes = operator.client.post("/v1/audio/rollouts", json=operator.body(n=2)).json()["takes"]
    assert [take["weight_version"] for take in takes] == ["9", "9"]
    body = {"tokens": takes[0]["tokens"], "response_format": "pcm"}
    assert same_sound(operator.client.post("/v1/audio/renderings", json=body).content, b64decode(takes[0]["audio"]))
