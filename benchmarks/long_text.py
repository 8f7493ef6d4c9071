"""Whether ten times the text costs about ten times the time and no more memory: `python -m benchmarks.long_text`.

It exits with 1 if not. The front end is measured up to the limit on a text's length, and the engine at modest sizes.
"""

import argparse
import collections
import functools
import itertools
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable

from cosyserve.assets import ASSETS
from cosyserve.text import MAX_CHARACTERS
from cosyserve.text.cutter import cut_text
from cosyserve.text.normalize import Normalizer
from cosyserve.text.streamed import StreamCutter
from cosyserve.text.tokenizer import TextTokenizer

PROSE = "The morning light came slowly over the harbor, and the boats went out. Nobody stayed to watch them go. "
TEXTS = {
    "prose": PROSE,
    "chat": "## Plan 2\n- **Pay** $3.50 by May 2nd 🥛, then see [the help](https://example.org/help) at 9:30.\n\n",
    "Chinese": "2025年3月8日，气温-5℃，我们沿着河边走了很久，谁也没有说话。",
    "no punctuation": "word ",
    "no spaces": "x",
    "digits": "1234567890",
    "open brackets": "[a](<b c=",
}
CAP = 80
MAX_TIME_RATIO = 15


def repeated(unit: str, length: int) -> str:
    return (unit * (length // len(unit) + 1))[:length]


def drain(items: Iterable[object]) -> None:
    collections.deque(items, maxlen=0)


def seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_kb(work: Callable[[], None]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1024


def report(name: str, times: list[float], memory: list[float], unit: str, slack: float) -> bool:
    ratio = times[1] / times[0]
    held = ratio < MAX_TIME_RATIO and memory[1] < memory[0] + slack
    print(
        f"{name:24} {times[0]:7.3f} s {times[1]:7.3f} s  x{ratio:4.1f}  {memory[0]:6.0f} {unit} {memory[1]:6.0f} {unit}"
        f"{'' if held else '  FAILED'}",
        flush=True,
    )
    return held


def front_end(length: int) -> bool:
    """CPU time, and the most that Python had allocated beside the text itself."""
    tokenizer = TextTokenizer(ASSETS / "starter" / "CosyVoice-BlankEN")

    def count(text: str) -> int:
        return len(tokenizer.encode(text))

    def whole(text: str) -> None:
        drain(cut_text(text, count, CAP))

    def streamed(text: str) -> None:
        drain(map(StreamCutter(Normalizer(), count, CAP).write, text))

    print(f"front end, {length // 10:,} and {length:,} characters")
    cases = [(name, whole, unit) for name, unit in TEXTS.items()] + [("prose, by the character", streamed, PROSE)]
    held = True
    for name, read, unit in cases:
        read(repeated(unit, 500))  # compiles the patterns
        works = [functools.partial(read, repeated(unit, size)) for size in (length // 10, length)]
        held &= report(name, list(map(seconds, works)), list(map(peak_kb, works)), "kB", slack=200)
    return held


def through_engine(length: int) -> bool:
    """CPU time, and the process's peak. The shorter text must be long enough to fill a batch."""
    from cosyserve import Engine

    print(f"the starter, {length // 10:,} and {length:,} characters")
    times, memory = [], []
    with Engine(device="cpu") as engine:
        drain(itertools.islice(engine.stream(PROSE, seed=0), 1))
        for size in (length // 10, length):
            start = time.process_time()
            drain(engine.stream(repeated(PROSE, size), live=False, seed=0))
            times.append(time.process_time() - start)
            memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 ** (1 + (sys.platform == "darwin")))
    return report("prose", times, memory, "MB", slack=0.15 * memory[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--front-end", type=int, default=MAX_CHARACTERS, help="its longer text's length; 0 skips it")
    parser.add_argument("--engine", type=int, default=10_000, help="likewise")
    args = parser.parse_args()
    results = [
        measure(length) for measure, length in ((front_end, args.front_end), (through_engine, args.engine)) if length
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
