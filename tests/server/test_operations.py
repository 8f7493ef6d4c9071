"""One real server process, as an operator and a training job meet it."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.server import server_process
from cosyserve.cli.main import main
from tests.operating import ADMIN_FLAGS, Operator, same_sound
from tests.serving import LONG, websocket
from tests.support import wait_until


@pytest.fixture(scope="module")
def process():
    with server_process([*ADMIN_FLAGS, "--max-queue", "16"]) as server:
        yield server


@pytest.fixture(scope="module")
def operator(process):
    with Operator(process.url) as operator:
        yield operator


def test_release_and_resume_give_the_same_bytes(operator):
    before = operator.speak().content
    assert operator.client.post("/release_memory_occupation").status_code == 401
    assert operator.admin("/release_memory_occupation", tags=["weights", "optimizer"]).status_code == 400
    for _ in range(2):
        assert operator.admin("/release_memory_occupation", tags=None).json()["success"]
    refused = operator.speak()
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "engine_unavailable")
    assert operator.client.get("/health").json() == {"status": "paused"}
    assert operator.admin("/weights_checker", action="checksum").status_code == 503
    for _ in range(2):
        assert operator.admin("/resume_memory_occupation").status_code == 200
    assert operator.speak().content == before


def test_snapshot_reset_compare_and_update(operator, tmp_path):
    def check(action):
        return operator.admin("/weights_checker", action=action)

    before = operator.speak().content
    assert [check(action).status_code for action in ("compare", "shuffle")] == [400, 400]
    assert [check(action).status_code for action in ("snapshot", "compare", "reset_tensors")] == [200] * 3
    differing = check("compare")
    assert differing.status_code == 400
    assert "lm.head.weight" in differing.json()["error"]["message"]
    assert operator.speak().status_code == 503
    assert operator.admin("/update_weights_from_disk", model_path="starter").status_code == 200
    assert check("compare").status_code == 200
    bad = operator.admin("/update_weights_from_disk", model_path=str(tmp_path))
    assert (bad.status_code, bad.json()["error"]["param"]) == (400, "model_path")
    assert operator.speak().content == before


def test_300_requests_from_96_clients_get_whole_audio_or_429(operator):
    expected, refused_before = operator.speak().content, operator.metric("cosyserve_refused_total")
    with ThreadPoolExecutor(96) as pool:
        answers = list(pool.map(lambda _: operator.speak(), range(300)))
    served = [answer for answer in answers if answer.status_code == 200]
    refused = [answer for answer in answers if answer.status_code == 429]
    assert len(served) > 16
    assert len(served) + len(refused) == 300
    assert all(same_sound(answer.content, expected) for answer in served)
    assert all(int(answer.headers["retry-after"]) > 0 for answer in refused)
    assert operator.metric("cosyserve_refused_total") - refused_before == len(refused) > 0
    wait_until(operator.is_idle)


def test_metrics_count_what_happened(operator):
    names = (
        "first_audio_seconds_count",
        "audio_seconds_total",
        "lm_batch_size_sum",
        "tokens_total",
        "ras_rejections_total",
    )

    def changes(*text, **fields):
        before = [operator.metric(f"cosyserve_{name}") for name in names]
        seconds = len(operator.speak(*text, **fields).content) / 48000
        wait_until(operator.is_idle)
        return seconds, *(operator.metric(f"cosyserve_{name}") - old for name, old in zip(names, before, strict=True))

    seconds, streams, audio, rows, tokens, rejections = changes(repetition_window=0)
    assert (streams, audio, rejections) == (1, pytest.approx(seconds), 0)
    assert rows == tokens >= 25 * seconds
    assert changes("Go on and on and on.", repetition_window=64, repetition_threshold=0.01)[-1] > 0
    assert operator.metric("cosyserve_cache_size") > 0


def test_sigterm_lets_streams_finish(process, operator):
    """The last test: it ends the server."""
    with operator.stream(LONG[:200]) as response, websocket(operator.client) as socket:
        socket.send(json.dumps({"type": "Speak", "text": LONG[:200]}))
        socket.send(json.dumps({"type": "Flush"}))
        while isinstance(socket.recv(), str):
            pass
        process.process.send_signal(signal.SIGTERM)
        assert len(response.read()) > 8 * 48000
        while isinstance(message := socket.recv(), bytes):
            pass
        assert json.loads(message)["type"] == "Flushed"
    assert process.process.wait(60) == 0


def test_doctor_names_the_platform_back_ends_and_caches(capsys):
    assert main(["doctor", "--device", "cpu", "--dtype", "int8"]) == 0
    printed = capsys.readouterr().out
    assert all(fact in printed for fact in ("cpu (cpu), int8", "vocoder on", "flow on", "plan cache", "torch 2."))
    assert "--dtype int8" not in printed


@pytest.mark.heavy
def test_a_release_frees_most_of_the_full_size_weights():
    with server_process([*ADMIN_FLAGS, "--model", "seeded"]) as server, Operator(server.url) as operator:

        def first_second():
            with operator.stream("Hi.") as response:
                return next(response.iter_bytes(48000))

        before, resident = first_second(), operator.metric("process_resident_memory_bytes")
        assert operator.admin("/release_memory_occupation").status_code == 200
        left = operator.metric("process_resident_memory_bytes")
        print(f"Resident: {resident / 1e9:.2f} GB, and {left / 1e9:.2f} GB once released.")
        assert resident > 2.8e9, "the weights in float32"
        assert left < 1e9
        assert operator.admin("/resume_memory_occupation").status_code == 200
        assert first_second() == before
