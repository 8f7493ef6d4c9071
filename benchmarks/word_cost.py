"""What word times cost at full size: the same load with and without them, in turns.

No head of the seeded weights follows the text, so it watches as many heads as any model can get, one in each of the
middle layers. The work doesn't depend on which they are.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from functools import partial
from unittest import mock

from cosyserve import Engine
from cosyserve.bench.load import TEXT, run_load
from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.timing.heads import MOST_HEADS


def run(engine: Engine, timestamps: bool, concurrency: int, tokens: int) -> tuple[float, dict[int, list[int]]]:
    """The seconds that one request of each stream takes, and their tokens."""
    drawn: dict[int, list[int]] = {}

    def speak(number: int) -> Iterator[float]:
        for chunk in engine.stream(TEXT, seed=number, fixed_tokens=tokens, timestamps=timestamps):
            drawn.setdefault(number, []).extend(chunk.tokens)
            yield chunk.duration

    began = time.perf_counter()
    run_load(speak, concurrency, 1)
    return time.perf_counter() - began, drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=150)
    parser.add_argument("--pairs", type=int, default=6, help="of runs, one without word times and one with")
    add_engine_flags(parser, model="seeded")
    args = parser.parse_args()
    with Engine(**engine_arguments(args)) as engine:
        layers = engine.frontend.checkpoint.config.lm.layers
        heads = tuple(((layers // 2 + index) % layers, 0) for index in range(MOST_HEADS))
        once, ratios = partial(run, engine, concurrency=args.concurrency, tokens=args.tokens), []
        with mock.patch.object(engine.lifecycle, "heads", lambda: heads):
            once(True)  # which solves the voice's prompt
            for pair in range(args.pairs):
                runs = {on: once(on) for on in (pair % 2 == 0, pair % 2 == 1)}
                (off, plain), (on, timed) = runs[False], runs[True]
                ratios.append(on / off)
                print(f"off {off:.3f} s, on {on:.3f} s, {'the same' if plain == timed else 'other'} tokens", flush=True)
        print(f"{engine.lifecycle.platform.describe()}: {statistics.median(ratios) - 1:+.1%} with word times (median)")


if __name__ == "__main__":
    main()
