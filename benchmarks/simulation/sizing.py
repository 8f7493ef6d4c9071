"""What listeners would meet, given a device's step times: python -m benchmarks.simulation.sizing. It is simulated."""

import argparse
import json
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.simulation.client import Client, Script, played_at, prompt_of
from benchmarks.simulation.device import StepTimes
from benchmarks.simulation.engine import Setup, SimulatedEngine
from cosyserve.bench.load import Heard
from cosyserve.errors import OverloadedError
from cosyserve.frontend.request import Request, Segment
from cosyserve.frontend.segmenter import ids_under_load
from cosyserve.models.config import TOKENS_PER_SECOND, ModelConfig, SpeechRules
from cosyserve.sampling.params import SamplingParams
from cosyserve.scheduler.plans import Limits

CONFIG = ModelConfig(rules=SpeechRules(silence_ids=()))  # so that every token is spoken
PROMPT_TOKENS, TOKENS_PER_ID = 85, 7

H100 = StepTimes(1.05e-3, 4e-6, 11.1e-3, 1.4e-3, overlap=True)  # estimated from its launches, not measured
GPU = Limits(lm_slots=96, lm_blocks=3072, block_size=32, step_tokens=512, flow_pages=650, wave_batch=32, paced=True)
CPU = Limits(lm_slots=16, lm_blocks=512, block_size=32, step_tokens=512, flow_pages=512, wave_batch=8, paced=True)


@dataclass(frozen=True)
class Speaking:
    """What each client asks for: one sentence, in one voice."""

    seconds: Sequence[float] = (5,)  # at speed 1; each request has one of them, and one of the speeds
    speeds: Sequence[float] = (1,)
    inputs: int = 140  # positions that the LM reads first
    seeded: bool = True  # or else load may cut it into equal segments


class Load:
    def __init__(self, engine: SimulatedEngine, speaking: Speaking) -> None:
        self.engine, self._speaking, self._rng = engine, speaking, random.Random(0)
        self._prompt = prompt_of(range(PROMPT_TOKENS))
        self.clients: list[Client] = []

    def ask(self, on_end: Callable[[Client], None] = lambda _: None) -> Client:
        speaking, rng = self._speaking, self._rng
        tokens = math.ceil(TOKENS_PER_SECOND * rng.choice(speaking.seconds))
        share = math.inf if speaking.seeded else self.engine.worker.loop.scheduler.page_share()
        count = (
            1
            if share == math.inf
            else -(-tokens // (TOKENS_PER_ID * ids_under_load(CONFIG.rules, share, PROMPT_TOKENS)))
        )
        segments = [Segment(tuple(range(speaking.inputs)), tokens // count, tokens // count)] * count
        sampling = SamplingParams(len(self.clients), 1.0, 0.8, 25, 10, 0.1)
        request = Request(segments, self._prompt, sampling, shaper=played_at(rng.choice(speaking.speeds)))
        self.clients.append(client := Client(self.engine, Script(request), on_end))
        return client

    def warm_up(self) -> None:
        """With one request, which isn't counted."""
        self.ask()
        self.engine.run()
        self.clients.clear()

    def closed(self, clients: int) -> None:
        """Each asks again as soon as it has all its audio, or when its refusal says."""

        def again(client: Client) -> None:
            self.engine.clock.after(getattr(client.outcome, "retry_after", 0), lambda: self.ask(again))

        for _ in range(clients):
            self.ask(again)

    def open(self, rate: float, seconds: float) -> None:
        """So many come each second, at random, for so long."""
        due = 0.0
        while (due := due + self._rng.expovariate(rate)) < seconds:
            self.engine.clock.after(due, self.ask)

    def figures(self, since: float = 0) -> dict[str, float]:
        """Of what has happened from then until now. Audio is counted as it is played."""
        heard = [Heard(client.came_at, client.arrivals) for client in self.clients if client.arrivals]
        first = [at - one.submitted for one in heard if (at := one.arrivals[0][0]) >= since] or [math.nan]
        audio = sum(seconds for one in heard for at, seconds in one.arrivals if at >= since)
        outcomes = [client.outcome for client in self.clients if client.ended_at >= since]
        refused = sum(isinstance(outcome, OverloadedError) for outcome in outcomes)
        figures = {
            "served": sum(isinstance(outcome, str) for outcome in outcomes),
            "refused": refused,
            "failed": sum(isinstance(outcome, Exception) for outcome in outcomes) - refused,
            "first_audio_s": float(np.median(first)),
            "first_audio_mean_s": float(np.mean(first)),
            "first_audio_p95_s": float(np.percentile(first, 95)),
            "underruns": sum(one.underruns for one in heard if one.arrivals[-1][0] >= since),
            "audio_s_per_s": audio / (self.engine.clock.now - since),
        }
        return {f"simulated_{name}": round(value, 3) for name, value in figures.items()}


def main(flags: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add, usual = parser.add_argument, Speaking()
    add("--clients", type=int, default=64, help="who each ask again when they have all their audio")
    add("--rate", type=float, help="requests a second, at random times, in place of --clients")
    add("--duration", type=float, default=30, help="in simulated seconds; the first quarter isn't counted")
    add("--seconds", type=float, nargs="+", default=usual.seconds, help="of speech in a request")
    add("--speed", type=float, nargs="+", default=usual.speeds, help="at which it is played")
    add("--inputs", type=int, default=usual.inputs, help="positions that the LM reads first")
    add("--lm-ms", type=float, nargs=2, default=(1e3 * H100.lm, 1e3 * H100.lm_position), help="a step; a position")
    add("--wave-ms", type=float, nargs=2, default=(1e3 * H100.wave, 1e3 * H100.wave_row), help="a step; a chunk")
    add("--cpu", action="store_true", help="the stages take turns, in a CPU's batch sizes")
    add("--flow-pages", type=int, default=GPU.flow_pages, help="the seconds of audio that the cache holds")
    add("--max-queue", type=int, default=64, help="as the server's")
    add("--max-wait", type=float, help="as the server's")
    args = parser.parse_args(flags)
    lm, position, wave, row = (ms / 1e3 for ms in (*args.lm_ms, *args.wave_ms))
    limits = replace(CPU if args.cpu else GPU, flow_pages=args.flow_pages)
    setup = Setup(limits, StepTimes(lm, position, wave, row, not args.cpu), CONFIG, args.max_queue, args.max_wait)
    load = Load(engine := SimulatedEngine(setup), Speaking(args.seconds, args.speed, args.inputs))
    load.warm_up()
    began = engine.clock.now
    if args.rate:
        load.open(args.rate, args.duration)
    else:
        load.closed(args.clients)
    engine.run(began + args.duration)
    print(json.dumps(load.figures(since=began + args.duration / 4)))


if __name__ == "__main__":
    main()
