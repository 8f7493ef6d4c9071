"""Sends a server with a queue of 4 sixty requests at once, of each kind that makes work. Linux only."""

import argparse
import base64
import json
import re
import signal
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks.server import server_process
from cosyserve.assets import ASSETS

CLIENTS = 60
TEXT = "Your table will be ready in a few minutes."
CLIP = (ASSETS / "voices" / "john.wav").read_bytes()


def clip(number: int) -> bytes:
    """Each ends in another sample, so that no cache has it."""
    return CLIP[:-2] + number.to_bytes(2, "little")


def padded(size: int) -> bytes:
    """The clip, with a chunk of that size that decoders skip."""
    chunks = b"WAVEJUNK" + size.to_bytes(4, "little") + bytes(size) + CLIP[12:]
    return b"RIFF" + len(chunks).to_bytes(4, "little") + chunks


def speech(client: httpx.Client, _: int) -> int:
    return client.post("/v1/audio/speech", json={"input": TEXT}).status_code


def ref_audio(client: httpx.Client, number: int) -> int:
    body = {"input": TEXT, "ref_audio": base64.b64encode(clip(number)).decode()}
    return client.post("/v1/audio/speech", json=body).status_code


def enrolment(client: httpx.Client, number: int) -> int:
    return client.post("/v1/audio/voices", data={"name": str(number)}, files={"audio_sample": clip(number)}).status_code


def conversion(client: httpx.Client, number: int, audio: bytes = b"") -> int:
    return client.post("/v1/audio/conversions", files={"audio": audio or clip(number)}).status_code


def form(client: httpx.Client, number: int) -> int:
    files = {"prompt_wav": clip(number)}
    return client.post("/inference_cross_lingual", data={"tts_text": TEXT}, files=files).status_code


def streamed_text(client: httpx.Client, _: int) -> int:
    """The turn stays open for two seconds with too little text to speak. A close with 1013 counts as a 429."""
    try:
        with connect(f"ws://127.0.0.1:{client.base_url.port}/v1/speak", proxy=None) as socket:
            socket.recv()
            socket.send(json.dumps({"type": "Speak", "text": "Good"}))
            try:
                while True:
                    socket.recv(2)
            except TimeoutError:
                socket.send(json.dumps({"type": "Close"}))
            while True:
                socket.recv()
    except InvalidStatus as error:
        return error.response.status_code
    except ConnectionClosed as closed:
        code = closed.rcvd.code if closed.rcvd else 0
        return {1000: 200, 1013: 429}.get(code, code)


def flood(name: str, send: Callable[[httpx.Client, int], int]) -> None:
    together, limits = threading.Barrier(CLIENTS), httpx.Limits(max_connections=None)

    def timed(number: int) -> tuple[int, float]:
        together.wait()
        began = time.perf_counter()
        return send(client, number), time.perf_counter() - began

    def peak_mb() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0]) // 1000

    with (
        tempfile.TemporaryDirectory() as home,
        ThreadPoolExecutor(CLIENTS) as pool,
        server_process(["--dtype", "float32", "--max-queue", "4"], {"XDG_DATA_HOME": home}) as server,
        httpx.Client(base_url=server.url, timeout=300, trust_env=False, limits=limits) as client,
    ):
        before = peak_mb()
        answers = list(pool.map(timed, range(CLIENTS)))
        line = f"{name}: {dict(Counter(status for status, _ in answers))}; peak MB from {before} to {peak_mb()}"
    if waits := [seconds for status, seconds in answers if status == 429]:
        line += f"; 429 after {statistics.median(waits):.2f} s, and {max(waits):.2f} s at most"
    print(line, flush=True)


def main() -> None:
    kinds: dict[str, Callable[[httpx.Client, int], int]] = {
        send.__name__: send for send in (speech, ref_audio, enrolment, conversion, form, streamed_text)
    }
    kinds["large_upload"] = partial(conversion, audio=padded(30 << 20))
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", action="append", choices=kinds, help="a kind; may be repeated (all)")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is ended too
    for name in parser.parse_args().only or kinds:
        flood(name, kinds[name])


if __name__ == "__main__":
    main()
