"""One engine's life under faults. All of it follows from one seed."""

import contextlib
import random
from collections import Counter
from functools import partial
from unittest import mock

from benchmarks.simulation.checks import check_all
from benchmarks.simulation.client import Client, Script
from benchmarks.simulation.device import Faults
from benchmarks.simulation.engine import SimulatedEngine
from benchmarks.simulation.mix import Mix, random_setup
from cosyserve.engine import delivery, loop
from cosyserve.errors import OverloadedError
from cosyserve.models.config import SAMPLE_RATE

REQUESTS = 200  # that reach the loop in an episode; those that are refused come on top
MOST_CALLS = 20 * REQUESTS
SIEGE_EVERY = 6  # episodes: overload for many minutes, in which a kind of request could starve


class EpisodeError(Exception):
    """Its cause says what went wrong."""


class Episode:
    def __init__(self, seed: int) -> None:
        self._seed, self._rng = seed, random.Random(seed)
        rng = self._rng
        nan, failed_step, late_result = (rng.choice((0, 0.002, 0.02)) for _ in range(3))
        self.faults = Faults(rng, nan, failed_step, late_result)
        siege = seed % SIEGE_EVERY == 0
        self.engine = SimulatedEngine(setup := random_setup(rng, siege), self.faults)
        self._moment = 8 * setup.times.lm + 2 * (setup.times.wave + setup.times.wave_row)
        self._mix, self._load = Mix(rng, self._moment, siege), 8 if siege else rng.choice((0.5, 1.5, 3, 8))
        self._burst, self._meddling = rng.choice((0, 0.5, 0.9)), rng.choice((0, 0.03, 0.15))
        self._crowd = 40 if siege else rng.choice((4, 8, 8, 16, 40))  # the most clients at once
        self.clients: list[Client] = []
        self._open = self._submitted = 0
        self._refused: list[tuple[str, Script]] = []  # and to be sent again
        self._counts: Counter[str] = Counter()

    def run(self) -> Counter[str]:
        """How often each thing happened."""
        unread = int(SAMPLE_RATE * self._rng.choice((0.1, 0.5, 30)))  # so that a short request can get far ahead
        try:
            with (
                mock.patch.object(delivery, "MAX_UNREAD", unread),
                mock.patch.object(loop.logger, "disabled", True),
                mock.patch.object(delivery.logger, "disabled", True),
            ):
                self._call()
                self.engine.run()
                check_all(self.engine, self.clients)
        except Exception as error:
            replay = f"python -m benchmarks.simulation --replay {self._seed}"
            raise EpisodeError(
                f"Seed {self._seed}, at {self.engine.clock.now!r} s: {error!r}. Replay: {replay}"
            ) from error
        counters = self.engine.counters
        counts = {"LM preemptions": counters.lm_preemptions, "flow preemptions": counters.flow_preemptions}
        return (
            self._counts
            + self.faults.counts
            + Counter(counts | {"requests": self._submitted, "tokens": counters.tokens})
        )

    def _call(self) -> None:
        """One client comes, unless many are there already, and perhaps an operator does something."""
        rng, engine = self._rng, self.engine
        if self._open < self._crowd and self._open + self._submitted < REQUESTS:
            kind, script = self._refused.pop() if self._refused else self._mix.script()
            self._open += 1
            self.clients.append(Client(engine, script, partial(self._ended, kind)))
            if rng.random() < self._meddling:
                engine.clock.after(self._moment * rng.random(), self._meddle)
        if self._submitted < REQUESTS and len(self.clients) < MOST_CALLS and engine.clock.now < 1e5 * self._moment:
            gap = 0 if rng.random() < self._burst else rng.expovariate(self._load * (1 - self._burst))
            engine.clock.after(self._moment * gap, self._call)

    def _ended(self, kind: str, client: Client) -> None:
        self._open -= 1
        outcome = client.outcome if isinstance(client.outcome, str) else type(client.outcome).__name__
        self._counts[f"ended: {outcome}"] += 1
        if client.active:
            self._submitted += 1
            self._counts[f"kind: {kind}"] += 1
        elif client.outcome != "hung up":
            self._refused.append((kind, client.script))

    def _meddle(self) -> None:
        rng, engine, worker = self._rng, self.engine, self.engine.worker
        (action,) = rng.choices(
            ("flush", "abort", "prompt ahead", "enrolment", "release", "update"), (6, 1, 8, 3, 1, 1)
        )
        self._counts[f"operator: {action}"] += 1
        if action == "flush":
            worker.inbox.append(worker.loop.flush)
        elif action == "abort":
            worker.inbox.append(worker.abort)
        elif action == "prompt ahead":
            worker.ahead.append(rng.choice(self._mix.voices)[0])
        elif action == "enrolment":
            with contextlib.suppress(OverloadedError):
                engine.clock.after(self._moment * rng.expovariate(0.3), engine.admit(speaks=False).release)
        else:
            seconds, pause = self._moment * rng.choice((0.3, 3, 1000)), self._moment * rng.random()
            engine.drain(seconds, pause, worker.weights + (action == "update"))
