"""What HTTP and the WebSocket add to first audio. Flags other than --rounds are the engine's.

A client in another process, with its connections open, times each request, and the engine's part of that same request
is taken off. The engine is also timed alone, by turns, to show whether serving slows it.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import multiprocessing
import socket
import statistics
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from websockets.sync.client import connect

if TYPE_CHECKING:
    from cosyserve import Engine, Speech

TEXT = "Your table will be ready in a few minutes."
WAYS = {"HTTP, pcm": False, "HTTP, mp3": False, "HTTP, events": False, "WebSocket": True}  # whether text is streamed


def client(port: int, orders: Connection) -> None:
    """Answers each way's name with its seconds to first audio."""
    link = http.client.HTTPConnection("127.0.0.1", port)
    with connect(f"ws://127.0.0.1:{port}/v1/speak?seed=0", proxy=None) as websocket:
        websocket.recv()
        while way := orders.recv():
            began = time.perf_counter()
            if way == "WebSocket":
                websocket.send(json.dumps({"type": "Speak", "text": TEXT}))
                websocket.send(json.dumps({"type": "Flush"}))
                first = websocket.recv()
                seconds = time.perf_counter() - began
                while isinstance(websocket.recv(), bytes):
                    pass
            else:
                body = {"input": TEXT, "seed": 0, "response_format": "mp3" if "mp3" in way else "pcm"}
                body["stream_format"] = "sse" if "events" in way else "audio"
                link.request(
                    "POST", "/v1/audio/speech", json.dumps(body).encode(), {"Content-Type": "application/json"}
                )
                response = link.getresponse()
                first = response.readline() if "events" in way else response.read1()
                seconds = time.perf_counter() - began
                response.read()
            if len(first) < 500:
                raise RuntimeError(f"{way} gave no audio, but {first!r}.")
            orders.send(seconds)


class Timed:
    """An engine that notes its own milliseconds to first audio."""

    def __init__(self, engine: "Engine") -> None:
        self._engine, self.latest = engine, 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def astream(self, *args: Any, **options: Any) -> AsyncGenerator["Speech", None]:
        began = time.perf_counter()
        async with contextlib.aclosing(self._engine.astream(*args, **options)) as chunks:
            first = await anext(chunks)
            self.latest = 1000 * (time.perf_counter() - began)
            yield first
            async for chunk in chunks:
                yield chunk

    async def alone(self, streamed: bool) -> float:
        async def fragments() -> AsyncIterator[str]:
            yield TEXT

        async for _ in self.astream(fragments() if streamed else TEXT, seed=0):
            pass
        return self.latest


def measure(engine: Timed, port: int, rounds: int) -> None:
    context = multiprocessing.get_context("spawn")
    orders, theirs = context.Pipe()
    process = context.Process(target=client, args=(port, theirs), daemon=True)
    process.start()
    theirs.close()  # so that the client's death ends the wait for it
    print(f"{'median ms':<14}{'engine alone':>14}{'when serving':>14}{'client':>8}{'added':>8}   its quartiles")
    with asyncio.Runner() as runner:
        for way, streamed in WAYS.items():
            rows = []
            for _ in range(rounds + 1):
                alone = runner.run(engine.alone(streamed))
                orders.send(way)
                heard = 1000 * orders.recv()
                rows.append((alone, engine.latest, heard))
            del rows[0]  # a warm-up
            alone, serving, heard = (statistics.median(column) for column in zip(*rows, strict=True))
            low, added, high = statistics.quantiles([there - here for _, here, there in rows])
            print(f"{way:<14}{alone:14.1f}{serving:14.1f}{heard:8.1f}{added:8.1f}   {low:.1f} to {high:.1f}")
    orders.send(None)
    process.join()


def main() -> None:
    from cosyserve import Engine
    from cosyserve.cli.options import add_engine_flags, engine_arguments
    from cosyserve.server.run import create_server
    from cosyserve.server.settings import ServerSettings

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=20, help="pairs of requests for each way (%(default)s)")
    add_engine_flags(parser)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(Engine(**engine_arguments(args)))
        engine.warm_up()
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = create_server(timed := Timed(engine), listener, ServerSettings())  # type: ignore[arg-type]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        measure(timed, listener.getsockname()[1], args.rounds)


if __name__ == "__main__":
    main()
