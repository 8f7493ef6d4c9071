"""An operator's view of a real server process."""

import contextlib

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

ADMIN_KEY = "admin-secret"
ADMIN_FLAGS = ["--device", "cpu", "--dtype", "float32", "--admin-key", ADMIN_KEY]


class Operator(contextlib.AbstractContextManager):
    def __init__(self, url):
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.client = httpx.Client(base_url=url, timeout=300, trust_env=False, verify=False, limits=limits)

    def __exit__(self, *_):
        self.client.close()

    @staticmethod
    def body(text="Good evening.", **fields):
        return {"input": text, "seed": 1, "response_format": "pcm", **fields}

    def speak(self, *text, **fields):
        return self.client.post("/v1/audio/speech", json=self.body(*text, **fields))

    def stream(self, *text, **fields):
        return self.client.stream("POST", "/v1/audio/speech", json=self.body(*text, **fields))

    def admin(self, route, **body):
        return self.client.post(route, json=body, headers={"authorization": f"Bearer {ADMIN_KEY}"})

    def metrics(self, name):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        assert values, name
        return values

    def metric(self, name):
        return sum(self.metrics(name))

    def is_idle(self):
        return not self.metric("cosyserve_requests") and not self.metric("cosyserve_cache_used")


def sound_error(ours, expected):
    ours, expected = (np.frombuffer(pcm, "<i2").astype(float) for pcm in (ours, expected))
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected) if ours.shape == expected.shape else np.inf


def same_sound(ours, expected):
    """Not byte for byte: float32 sums differ with the batch, and so does a prompt that was solved again in one.

    That moves a few samples to the next 16-bit step, which the soak measured at an error of 2e-4 at most.
    """
    return sound_error(ours, expected) <= 1e-3
