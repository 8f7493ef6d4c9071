"""A trainer's calls, in the order and the shapes in which miles makes them."""

import base64
import io
import json
import signal
import wave
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.server import server_process
from cosyserve import ConfigurationError, Engine
from cosyserve.server.settings import ServerSettings
from tests.folders import changed_starter
from tests.operating import same_sound
from tests.serving import FLAGS, TEXT, pcm_of, served, websocket
from tests.support import loop_of, wait_until

ROLLOUTS, RENDERINGS = "/v1/audio/rollouts", "/v1/audio/renderings"


@pytest.fixture(scope="module")
def own():
    with Engine(device="cpu", dtype="float32", drain_timeout=3600) as engine:
        yield engine


@pytest.fixture(scope="module")
def client(own):
    with served(own, open_admin=True) as client:
        yield client


def post(client, route, **body):
    return client.post(route, json=body).raise_for_status().json()


def test_only_the_flag_opens_the_admin_routes(engine):
    for settings, admin, speech in (
        ({}, 404, 200),
        ({"admin_key": "k"}, 401, 200),
        ({"open_admin": True, "api_key": "k"}, 200, 401),
    ):
        with served(engine, **settings) as client:
            for route in ("/flush_cache", "/health_generate", "/get_server_info", "/model_info"):
                assert client.get(route).status_code == admin
            assert client.post(ROLLOUTS, json={"input": "Hi.", "audio": False}).status_code == speech
            assert client.post("/pause_generation", headers={"origin": "http://other.example"}).status_code == 403
    with pytest.raises(ConfigurationError, match="--open-admin"):
        ServerSettings(open_admin=True, admin_key="k")


def test_a_training_step(client, tmp_path):
    assert client.get("/health_generate", headers={"authorization": "Bearer None"}).json() == {"generated": True}
    info = client.get("/get_server_info").json()
    assert (info["host"], info["port"], info["tp_size"]) == ("127.0.0.1", client.base_url.port, 1)
    check = {"allow_quant_error": False, "selector": "all", "skip_tensor_list": ["flow.", "vocoder."]}
    (rank,) = post(client, "/weights_checker", action="snapshot", **check)["ranks"]
    assert rank["parallelism_info"] == [{"rank": 0}]
    post(client, "/weights_checker", action="reset_tensors", **check)
    client.get("/flush_cache").raise_for_status()
    post(client, "/release_memory_occupation", tags=None)
    post(client, "/resume_memory_occupation", tags=["weights"])
    post(client, "/pause_generation", mode="retract")
    assert client.get("/health_generate").json() == {"generated": False}
    lm = changed_starter(tmp_path, "llm.pt", lambda tensor: tensor) / "llm.pt"
    post(client, "/update_weights_from_disk", model_path=str(lm), weight_version="1", load_format="auto")
    post(client, "/resume_memory_occupation", tags=["kv_cache", "cuda_graph"])
    assert client.post(ROLLOUTS, json={"input": TEXT}).status_code == 503
    post(client, "/continue_generation")
    assert post(client, "/weights_checker", action="compare", **check)["success"]
    assert post(client, "/weights_checker", action="checksum")["ranks"] == [rank]
    assert client.get("/model_info").json()["weight_version"] == "1"
    post(client, "/update_weight_version", new_version=2, abort_all_requests=False)
    assert post(client, ROLLOUTS, input=TEXT, audio=False)["takes"][0]["weight_version"] == "2"


def test_takes_and_renderings_are_the_engines(client, own):
    options = {"n": 2, "seed": 4, "temperature": 2, "sample_rate": 16000}
    takes = post(client, ROLLOUTS, input=TEXT, voice="john", **options)["takes"]
    for take, expected in zip(takes, own.rollout(TEXT, "john", **options), strict=True):
        assert (take["tokens"], take["text_ids"]) == (expected.tokens, expected.text_ids)
        assert take["logprobs"] == pytest.approx(expected.logprobs, abs=1e-4)
        with wave.open(io.BytesIO(base64.b64decode(take["audio"]))) as file:
            assert (file.getframerate(), file.getnframes()) == (16000, len(expected.speech.samples))
        body = {"tokens": take["tokens"], "voice": "john", "response_format": "pcm", "sample_rate": 16000}
        assert same_sound(client.post(RENDERINGS, json=body).content, pcm_of([expected.speech]))


@pytest.mark.parametrize(
    ("route", "body", "status", "param"),
    [
        (ROLLOUTS, {"input": TEXT, "n": 0}, 400, "n"),
        (ROLLOUTS, {"input": TEXT * 9}, 400, "input"),
        (RENDERINGS, {"tokens": [1, -1]}, 400, "tokens"),
        (RENDERINGS, {"tokens": ["1"]}, 400, "tokens"),
        ("/pause_generation", {"mode": "later"}, 400, "mode"),
        ("/abort_request", {"rid": "x"}, 400, "abort_all"),
        ("/update_weights_from_disk", {"model_path": "~nouser/x"}, 400, "model_path"),
        ("/update_weights_from_disk", {"model_path": "a" * 300}, 400, "model_path"),
        ("/update_weights_from_disk", {"model_path": "starter", "weight_version": "1" * 999}, 400, "weight_version"),
        ("/update_weights_from_tensor", {}, 501, None),
    ],
)
def test_a_bad_call_names_its_cause(client, route, body, status, param):
    answer = client.post(route, json=body)
    assert (answer.status_code, answer.json()["error"]["param"]) == (status, param)


@pytest.mark.parametrize(
    ("route", "body"), [("/abort_request", {"abort_all": True}), ("/pause_generation", {"mode": "abort"})]
)
def test_an_aborted_rollout_answers_with_what_it_has(client, own, monkeypatch, route, body):
    monkeypatch.setattr(loop_of(own).scheduler, "plan", lambda *_: None)
    with ThreadPoolExecutor(2) as pool:
        rolling = pool.submit(post, client, ROLLOUTS, input=TEXT, n=2)
        wait_until(lambda: loop_of(own).requests)
        pool.submit(post, client, "/pause_generation")  # a drain, which only the abort can end
        wait_until(lambda: own.changing)
        post(client, route, **body)
        assert [(take["finish_reason"], take["audio"]) for take in rolling.result()["takes"]] == [("abort", None)] * 2
    post(client, "/continue_generation")


def until(socket, kind):
    """The audio, and the codes of the warnings, up to a message of that type."""
    audio, codes = b"", []
    while isinstance(message := socket.recv(60), bytes) or json.loads(message)["type"] != kind:
        if isinstance(message, bytes):
            audio += message
        elif code := json.loads(message).get("code"):
            codes.append(code)
    return audio, codes


def test_an_update_speaks_an_open_turn_and_the_conversation_goes_on(client, own):
    """The drain has no time limit that could end the turn."""
    with websocket(client, "seed=1") as socket, ThreadPoolExecutor(1) as pool:
        socket.send(json.dumps({"type": "Speak", "text": "Good evening"}))
        wait_until(lambda: loop_of(own).requests)
        updating = pool.submit(post, client, "/update_weights_from_disk", model_path="starter")
        first, _ = until(socket, "Warning")
        for message in ({"type": "Speak", "text": "Thank you."}, {"type": "Flush"}):
            socket.send(json.dumps(message))
        rest, codes = until(socket, "Flushed")
        assert updating.result()["success"]
    expected = pcm_of([own.speak(text, seed=1) for text in ("Good evening", "Thank you.")])
    assert same_sound(first + rest, expected)
    assert not codes


@pytest.mark.parametrize("stage", ["admit", "speech_request"])
def test_a_turn_that_a_pause_overtakes_is_spoken_after_it(client, own, monkeypatch, stage):
    owner = own if stage == "admit" else own.frontend
    prepare, pauses, passed = getattr(owner, stage), [own.pause_generation], []

    def overtaken(*arguments, **options):
        if pauses:
            pauses.pop()()
        try:
            return prepare(*arguments, **options)
        finally:
            passed.append(stage)

    with websocket(client, "seed=1") as socket:
        monkeypatch.setattr(owner, stage, overtaken)
        for message in ({"type": "Speak", "text": TEXT}, {"type": "Flush"}):
            socket.send(json.dumps(message))
        wait_until(lambda: passed and own.lifecycle.paused and not own.stats()[0].requests)
        post(client, "/continue_generation")
        audio, _ = until(socket, "Flushed")
    assert same_sound(audio, pcm_of([own.speak(TEXT, seed=1)]))


def test_sigterm_speaks_an_open_turn():
    from websockets.sync.client import connect

    with server_process([*FLAGS, "--drain-timeout", "3600"]) as server:
        with connect(f"{server.url.replace('http', 'ws')}/v1/speak", proxy=None) as socket:
            socket.send(json.dumps({"type": "Speak", "text": "Good evening. And thank you"}))
            while isinstance(socket.recv(60), str):
                pass
            server.process.send_signal(signal.SIGTERM)
            until(socket, "Warning")
            assert len(socket.recv(60)) > 4800
        assert server.process.wait(60) == 0
