"""Mixed traffic against a real process whose steps sometimes fail. `make soak` sends 5,000 requests."""

import base64
import contextlib
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.server import server_process
from tests.operating import ADMIN_FLAGS, Operator, same_sound, sound_error
from tests.serving import CLIP, LONG, websocket
from tests.support import wait_until

REQUESTS = (
    {"input": "Good evening."},
    {"input": "Yes.", "voice": "john"},
    {"input": "Pay $3.", "speed": 1.5, "sample_rate": 8000},
    {"input": "Thank you.", "ref_audio": base64.b64encode(CLIP).decode()},
)
BAD = ({"input": ""}, {"voice": "nobody"}, {"speed": 9}, {"top_p": "x"}, {"ref_audio": "AAAA"}, {"language": "?"})


class Traffic:
    def __init__(self, operator):
        self.operator, self.errors = operator, []
        self.expected = [operator.speak(**fields).content for fields in REQUESTS]

    def send(self, number):
        rng = random.Random(number)
        (kind,) = rng.choices([self.whole, self.slow, self.hang_up, self.bad, self.talk], [8, 1, 3, 6, 2])
        try:
            return kind(rng) or kind.__name__
        except (httpx.RemoteProtocolError, ConnectionClosed):  # a fault after the first audio
            return "broken off"

    def whole(self, rng, pause=0):
        index = rng.randrange(len(REQUESTS))
        with self.operator.stream(**REQUESTS[index]) as response:
            if response.status_code != 200:
                assert response.status_code == 500, response.read()
                assert any(cause in response.read() for cause in (b"injected", b"NaN")), response.text
                return "failed"
            audio = b"".join(time.sleep(pause) or piece for piece in response.iter_bytes(8000))
        assert same_sound(audio, self.expected[index])
        self.errors.append(sound_error(audio, self.expected[index]))
        return None

    def slow(self, rng):
        return self.whole(rng, 0.2)

    def hang_up(self, rng):
        with contextlib.suppress(httpx.TimeoutException):
            body = self.operator.body(LONG)
            with self.operator.client.stream("POST", "/v1/audio/speech", json=body, timeout=rng.uniform(0.01, 0.5)):
                pass

    def bad(self, rng):
        assert self.operator.speak(**rng.choice(BAD)).status_code == 400

    def talk(self, rng):
        """A turn that is flushed, cleared, or left open when the client goes."""
        with websocket(self.operator.client) as socket:
            socket.send(json.dumps({"type": "Speak", "text": "Yes."}))
            if ending := rng.choice(["Flush", "Clear", None]):
                socket.send(json.dumps({"type": ending}))
                while f"{ending}ed" not in str(socket.recv(300)):
                    pass


@pytest.mark.parametrize(("count", "growth"), [(120, 1.25), pytest.param(5000, 1.05, marks=pytest.mark.heavy)])
def test_no_hang_no_wrong_audio_and_everything_comes_back(count, growth, tmp_path):
    """The short run ends while the allocator is still warming up: its second half was measured to grow by 6 to 11%.

    So it catches only a gross leak. The long one levels off, and has the tight bound.
    """
    switch, flags = tmp_path / "faults", [*ADMIN_FLAGS, "--cache-gb", "0.04"]  # so small that streams are preempted
    with (
        server_process(flags, {"FAULTS": str(switch), "VICTIMS": str(count // 5)}, "tests.faulty_server") as server,
        Operator(server.url) as operator,
        ThreadPoolExecutor(12) as pool,
    ):
        traffic, outcomes, resident = Traffic(operator), Counter(), []
        switch.touch()
        for start in range(0, count, count // 4):
            outcomes.update(pool.map(traffic.send, range(start, start + count // 4)))
            wait_until(operator.is_idle)
            resident.append(operator.metric("process_resident_memory_bytes") / 1e6)
        faults = operator.metric("cosyserve_invalid_logits_total") + operator.metric("cosyserve_invalid_audio_total")
        print(dict(outcomes), f"{faults:.0f} NaNs caught; resident MB by quarter:", [round(mb) for mb in resident])
        print(f"largest error of the audio: {max(traffic.errors):.1e}")
        assert faults > 0
        assert outcomes["whole"] > count / 5
        assert resident[-1] < growth * resident[1]
        switch.unlink()
        assert same_sound(operator.speak(**REQUESTS[0]).content, traffic.expected[0])
        assert "Request req_" not in server.log(), "an error that nothing expected"
