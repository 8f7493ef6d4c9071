"""Servers for tests, on loopback: a real process, and one on a thread around an engine that a test can reach."""

import contextlib
import json
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.server import server_process
from cosyserve.assets import ASSETS
from cosyserve.audio.encode import ENCODERS
from cosyserve.server.settings import ServerSettings
from tests.support import DATA, wait_until

TEXT = "Your table will be ready in a few minutes."
LONG = " ".join((DATA / "sentences.txt").read_text().splitlines() * 2)[:3000]
CLIP = (ASSETS / "voices" / "john.wav").read_bytes()
FLAGS = ["--device", "cpu", "--dtype", "float32"]


@pytest.fixture(scope="session")
def server(cache_home):
    """A real `cosyserve serve` process with the starter and no key."""
    with server_process(FLAGS) as server:
        yield server


@contextlib.contextmanager
def served(engine, wyoming_listener=None, **settings):
    """An HTTP client of a server on a thread. It checks no certificate, since loading the roots is slow."""
    import httpx  # late, as below: conftest imports this module, also on a GPU box with no server packages

    from cosyserve.server.run import create_server

    settings = ServerSettings(**settings)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = create_server(engine, listener, settings, wyoming_listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            url = f"{'https' if settings.ssl_certfile else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def left_unread(stack):
    """Ends the server in `stack`, and lets its client read only once a drain that didn't wait would be over."""
    from cosyserve.server import drain

    with ThreadPoolExecutor() as pool:
        ending = pool.submit(stack.pop_all().close)
        time.sleep(3 * drain.QUIET_SECONDS)
        yield
        ending.result()


def _trusting():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def narrow_connection(client, tls=True):
    """With a small buffer, so that the server soon finds out when it isn't read. With TLS if the server has it."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", client.base_url.port))
    return _trusting().wrap_socket(connection) if tls and client.base_url.scheme == "https" else connection


def raw_request(client, path, headers, body=b""):
    """A POST whose body need not be what its headers promise."""
    connection = narrow_connection(client)
    lines = [f"POST {path} HTTP/1.1", "Host: x", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    connection.sendall("\r\n".join(lines).encode() + body)
    return connection


def status_of(connection):
    return int(connection.recv(100).split()[1])


def websocket(client, query="", **options):
    from websockets.sync.client import connect

    scheme = client.base_url.scheme.replace("http", "ws")
    if scheme == "wss":
        options.setdefault("ssl", _trusting())
    return connect(
        f"{scheme}://127.0.0.1:{client.base_url.port}/v1/speak?{query}", proxy=None, max_size=None, **options
    )


def events(lines):
    return [json.loads(line.removeprefix("data: ")) for line in lines if line]


def pcm_of(chunks):
    return b"".join(ENCODERS["pcm"](chunk.sample_rate).encode(chunk.samples) for chunk in chunks)
