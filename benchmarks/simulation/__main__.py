"""Requests of every kind under faults: python -m benchmarks.simulation [--requests N] [--seed N] [--replay SEED]."""

import argparse
import gc
import json
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.simulation.episode import REQUESTS, Episode

EPISODES_IN_A_TASK = 10


def collect_rarely() -> None:
    """Passes over torch's objects would take a fifth of the time."""
    gc.freeze()
    gc.set_threshold(100_000)


def run_episode(seed: int) -> Counter[str]:
    return Episode(seed).run()


def simulate(requests: int, first_seed: int, processes: int) -> Counter[str]:
    """Episodes of consecutive seeds, until so many requests have reached the loop. The first failure raises."""
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor(processes, initializer=collect_rarely) as pool:
        while (missing := requests - counts["requests"]) > 0:
            start = first_seed + counts["episodes"]
            seeds = range(start, start + -(-missing // REQUESTS))
            for episode in pool.map(run_episode, seeds, chunksize=EPISODES_IN_A_TASK):
                counts.update(episode, episodes=1)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000, help="%(default)s by default")
    parser.add_argument("--seed", type=int, default=0, help="the first episode's")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED", help="run that episode alone, in this process")
    args, began = parser.parse_args(), time.perf_counter()
    counts = simulate(args.requests, args.seed, args.processes) if args.replay is None else run_episode(args.replay)
    print(json.dumps({**dict(sorted(counts.items())), "seconds": round(time.perf_counter() - began, 1)}, indent=1))


if __name__ == "__main__":
    main()
