"""Times a chunk of the vocoder and of the flow on torch and on another back end, in turns."""

import argparse
import logging
import statistics
import time
from collections.abc import Callable

import torch

from cosyserve.engine.assembly import plan_folder
from cosyserve.models.checkpoint import Checkpoint, open_checkpoint
from cosyserve.models.config import CHUNK_TOKENS
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.choose import NETWORKS, choose, start
from cosyserve.runner.backends.timing import vocoder_step
from cosyserve.runner.flow import FlowRow, FlowRunner, FlowSolver
from cosyserve.runner.lane import Lane
from cosyserve.runner.platforms import Platform, choose_platform
from cosyserve.voices.voice import synthetic_voice

PAST_CHUNKS = 5  # a voice's prompt and a second or two of speech
Step = Callable[[int], object]


def flow_step(checkpoint: Checkpoint, platform: Platform, binding: Binding | None, most: int) -> Step:
    solver = FlowSolver(checkpoint.load_flow(platform.device, platform.dtype), platform)
    runner = FlowRunner(solver, platform, PAST_CHUNKS + most, most, binding)
    for tensor in runner.pages.tensors:
        tensor.normal_()
    prompt, tokens = synthetic_voice(solver.config).prompt, range((PAST_CHUNKS + 2) * CHUNK_TOKENS)
    rows = [FlowRow(prompt, tokens, PAST_CHUNKS, [*range(PAST_CHUNKS), PAST_CHUNKS + own]) for own in range(most)]
    return lambda streams: runner.run(rows[:streams])


def compare(
    network: str, backend: str, checkpoint: Checkpoint, platform: Platform, streams: list[int], rounds: int
) -> None:
    _, binding = start(choose(network, backend, platform), checkpoint, platform, plan_folder())
    make = vocoder_step if network == "vocoder" else flow_step
    steps = [make(checkpoint, platform, bound, max(streams)) for bound in (None, binding)]
    wait = torch.get_device_module(platform.device).synchronize
    for count in streams:
        times: list[list[float]] = [[], []]
        for _ in range(1 + rounds):  # the first warms up
            for step, found in zip(steps, times, strict=True):
                began = time.perf_counter()
                step(count)
                wait()
                found.append(1000 * (time.perf_counter() - began))
        ours, theirs = (statistics.median(found[1:]) for found in times)
        print(f"{network}, {count} at once: torch {ours:.1f} ms, {backend} {theirs:.1f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("backend", choices=("onnxruntime", "tensorrt"))
    parser.add_argument("--model", default="seeded")
    parser.add_argument("--dtype", help="auto for tensorrt, float32 for onnxruntime")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--streams", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    device, dtype = ("cuda", "auto") if args.backend == "tensorrt" else ("cpu", "float32")
    platform = choose_platform(device, args.dtype or dtype)
    if platform.native:
        parser.error("this compares with torch, so on a CPU --dtype must be float32 or bfloat16")
    checkpoint = open_checkpoint(args.model)
    print(f"{args.model} on {platform.describe()}")
    with Lane(platform).active():
        for network in args.networks:
            compare(network, args.backend, checkpoint, platform, args.streams, args.rounds)
            platform.release_memory()  # destroyed later, its graphs could spoil the next network's


if __name__ == "__main__":
    main()
