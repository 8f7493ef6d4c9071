"""A server at three times its capacity: python -m benchmarks.overload [--max-wait SECONDS] [engine flags]."""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.server import server_process
from cosyserve import Engine
from cosyserve.bench.load import Heard, summarise
from cosyserve.cli.options import add_engine_flags, engine_arguments

TEXT = "The next train to the coast leaves from the far platform, and it calls at every station on the way."
SECONDS = 30
RETRIES, MOST_FILLERS = 10, 400
REFUSAL_SECONDS = 0.1  # within which a 429 comes


async def hear(client: httpx.AsyncClient, seed: int, told: list[int] | None = None) -> Heard | None:
    """None if it is refused, and then `told` gains its Retry-After."""
    body, submitted = {"input": TEXT, "seed": seed, "response_format": "pcm"}, time.perf_counter()
    async with client.stream("POST", "/v1/audio/speech", json=body) as response:
        if response.status_code == 429:
            if told is not None:
                told.append(int(response.headers["retry-after"]))
            return None
        response.raise_for_status()
        return Heard(submitted, [(time.perf_counter(), len(data) / 48000) async for data in response.aiter_raw()])


def connect(url: str) -> httpx.AsyncClient:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(base_url=url, timeout=600, trust_env=False, limits=limits)


def capacity(flags: list[str]) -> float:
    """Audio seconds a second in the engine alone, with whole files in full batches: no deadline and no HTTP."""
    parser = argparse.ArgumentParser()
    add_engine_flags(parser)
    with Engine(**engine_arguments(parser.parse_known_args(flags)[0])) as engine, ThreadPoolExecutor(16) as pool:
        engine.warm_up()
        began = time.perf_counter()
        audio = sum(pool.map(lambda seed: engine.speak(TEXT, seed=seed).duration, range(32)))
        return audio / (time.perf_counter() - began)


async def flood(url: str, audio_per_second: float) -> dict[str, float]:
    async with connect(url) as client:
        sample, rng, seeds = await hear(client, 0), random.Random(0), itertools.count()
        assert sample is not None
        due, end, tasks = time.perf_counter(), time.perf_counter() + SECONDS, []
        while (due := due + rng.expovariate(audio_per_second / sample.audio)) < end:
            await asyncio.sleep(due - time.perf_counter())
            tasks.append(asyncio.create_task(hear(client, next(seeds))))
        heard = [one for one in await asyncio.gather(*tasks) if one]
    return {
        "sent": len(tasks),
        "admitted": len(heard),
        "ran_dry": sum(one.underruns > 0 for one in heard),
        **{name: summarise(heard)[name] for name in ("first_audio_s", "first_audio_p95_s", "audio_s_per_s")},
    }


async def retries(url: str) -> dict[str, float]:
    """Each time, requests come until one is refused. It comes back when it is told to, and nobody else comes."""
    async with connect(url) as client:
        tasks: list[asyncio.Task[Heard | None]] = []
        told: list[int] = []
        again: list[asyncio.Task[Heard | None]] = []
        while len(again) < RETRIES and len(tasks) < MOST_FILLERS:
            tasks.append(task := asyncio.create_task(hear(client, len(tasks), told)))
            await asyncio.wait([task], timeout=REFUSAL_SECONDS)
            if task.done() and task.result() is None:
                await asyncio.sleep(told[-1])
                again.append(task := asyncio.create_task(hear(client, len(tasks))))
                await asyncio.wait([task], timeout=REFUSAL_SECONDS)
        await asyncio.gather(*tasks)
        admitted = sum(one is not None for one in await asyncio.gather(*again))
    return {"retried": len(again), "admitted_on_retry": admitted, "longest_retry_after_s": max(told, default=0)}


def main(flags: list[str]) -> None:
    most = capacity(flags)
    with server_process(flags) as server:
        figures = asyncio.run(flood(server.url, 3 * most)) | asyncio.run(retries(server.url))
    most = (most + capacity(flags)) / 2  # before and after, since a shared machine's speed wanders
    print(json.dumps({"capacity": most, **figures, "share_of_capacity": figures["audio_s_per_s"] / most}))


if __name__ == "__main__":
    main(sys.argv[1:])
