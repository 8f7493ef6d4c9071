"""Servers for tests, on loopback: a real process, and one on a thread around an engine that a test can reach."""

import pytest

from benchmarks.server import server_process


@pytest.fixture(scope="session")
def server(cache_home):
    """A real `cosyserve serve` process with the starter and no key."""
    with server_process(["--device", "cpu", "--dtype", "float32"]) as server:
        yield server
