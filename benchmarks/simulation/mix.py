"""A random engine, and random requests of every kind for it. All is small, so that limits are met often."""

import random
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.simulation.client import Script, played_at, prompt_of
from benchmarks.simulation.device import StepTimes
from benchmarks.simulation.engine import Setup
from cosyserve.frontend.request import Request, Segment
from cosyserve.models.config import LmConfig, ModelConfig, SpeechRules
from cosyserve.models.prompt import Prompt
from cosyserve.sampling.params import SamplingParams
from cosyserve.scheduler.plans import Limits

CONFIG = ModelConfig(LmConfig(speech_vocabulary=48), rules=SpeechRules(silence_ids=tuple(range(16)), max_silence=3))
# Most end just short of a chunk, so that a few tokens make two.
PROMPT_LENGTHS = (0, 10, 20, 22, 24, 26, 28, 45, 47, 49, 53, 72)
KINDS = ("sentence", "sentences", "by sentence", "by token", "conversion", "full attention", "rollout", "no words")
ODDS = (8, 3, 2, 2, 3, 1, 1, 0.2)


def random_setup(rng: random.Random, siege: bool) -> Setup:
    size, tiny = rng.choice((2, 4, 8, 32)), rng.random() < 0.6
    positions = rng.randint(24, 80) if tiny and rng.random() < 0.7 else 512
    slots = rng.choice((1, 2, 3, 4, 6, 8)) if tiny else rng.choice((8, 16))
    slots = min(slots, 2) if siege else slots
    pages = rng.randint(3, 7) if tiny and rng.random() < 0.7 else 64
    limits = Limits(
        slots, -(-positions // size), size, slots + rng.choice((4, 32, 256)), pages, rng.choice((1, 2, 4, 8))
    )
    step = 0.5 if siege else rng.choice((0.001, 0.004, 0.01, 0.03, 0.5))  # from a GPU to one that can't keep up
    wave = step * rng.choice((0.3, 3, 10))
    times = StepTimes(step, step * rng.choice((0.004, 0.1)), wave, wave * rng.choice((0.1, 1)), rng.random() < 0.6)
    max_wait = rng.choice((None, None, None, 200 * step))
    return Setup(replace(limits, paced=rng.random() < 0.85), times, CONFIG, rng.choice((None, None, 8, 32)), max_wait)


class Mix:
    def __init__(self, rng: random.Random, moment: float, siege: bool) -> None:
        """A short request alone takes about a `moment`. In a siege, nearly all are of the most urgent kind."""
        self._rng, self._moment, self._urgent = rng, moment, 0.85 * siege
        self.voices = [self._voice() for _ in range(rng.randint(1, 4))]
        self._odds = [odds * rng.choice((0.1, 1, 1, 4)) for odds in ODDS]
        self._live, self._one_off, self._rude = rng.choice((0.2, 0.7, 1)), rng.random() / 3, rng.choice((0, 0.05, 0.2))

    def _ids(self, count: int, first: int = 0) -> tuple[int, ...]:
        return tuple([first + byte % CONFIG.lm.speech_vocabulary for byte in self._rng.randbytes(count)])

    def _text(self, most: int) -> tuple[int, ...]:
        return self._ids(1 + int(self._rng.random() * most), CONFIG.lm.logits)

    def _voice(self) -> tuple[Prompt, tuple[int, ...]]:
        """The flow's prompt, and the LM's prefix."""
        return prompt_of(self._ids(self._rng.choice(PROMPT_LENGTHS))), (CONFIG.lm.sos, *self._text(11))

    def _sentence(self, prefix: tuple[int, ...]) -> Segment:
        rng = self._rng
        least = 1 + int(rng.random() * (60 if rng.random() < 0.03 else 3))
        lm_input, most = (*prefix, *self._text(4), CONFIG.lm.task), least + rng.choice((0, 3, 40))
        return Segment(lm_input, least, most, pause_before=rng.choice((0, 3, 10)), prefix=len(prefix))

    def _instalments(self, prefix: tuple[int, ...]) -> Iterator[Segment]:
        rng, tokens = self._rng, 0
        first = replace(self._sentence(prefix), reserve=rng.choice((0, 30)))
        for _ in range(rng.randint(0, 3)):
            tokens += rng.choice((1, 2, 2, 3, 3, 15))
            yield replace(first, min_tokens=tokens, max_tokens=tokens, awaits_text=True)
            first = replace(first, lm_input=self._text(3), prefix=0)
        yield replace(first, max_tokens=tokens + first.max_tokens)

    def script(self) -> tuple[str, Script]:
        rng = self._rng
        (kind,) = rng.choices(KINDS, self._odds)
        prompt, prefix = self._voice() if rng.random() < self._one_off else rng.choice(self.voices)
        sampling = SamplingParams(rng.getrandbits(32), 1.0, 0.8, 25, 10, 0.1)
        if rng.random() < self._urgent:
            return "sentence", Script(Request([self._sentence(prefix)], prompt, sampling))
        live = kind not in ("full attention", "rollout") and rng.random() < self._live
        known, later = self._segments(kind, prefix)
        request = Request(
            known,
            prompt,
            sampling,
            live,
            full_attention=kind == "full attention",
            rollout=kind == "rollout",
            voiced=kind != "rollout" or rng.random() < 0.5,
            shaper=played_at(
                1.0 if kind == "rollout" or rng.random() < 0.8 else rng.choice((0.25, 0.7, 1.3, 2.0, 4.0))
            ),
        )
        script = Script(request, later, self._while() if kind.startswith("by ") else 0.0)
        if rng.random() < self._rude:
            script.hang_up = self._while()
        if rng.random() < self._rude:
            script.stall = 4 * self._while()
        if rng.random() < self._rude:
            script.upload = self._while()
        script.text_breaks = later is not None and rng.random() < self._rude / 4
        return kind, script

    def _while(self) -> float:
        return self._moment * self._rng.expovariate(self._rng.choice((0.2, 1, 5)))

    def _segments(self, kind: str, prefix: tuple[int, ...]) -> tuple[list[Segment], list[Segment] | None]:
        """Those that are known at the start, and those that a producer makes."""
        rng = self._rng
        count = rng.choice((1, 2, 2, 2, 2, 3, 5))
        if kind == "sentence":
            return [self._sentence(prefix)], [] if rng.random() < 0.7 else None
        if kind == "by token":
            return [], [part for _ in range(rng.choice((1, 1, 2))) for part in self._instalments(prefix)]
        if kind == "conversion":
            return [Segment(tokens=self._ids(rng.randint(1, 70))) for _ in range(rng.choice((1, 1, 2)))], None
        if kind == "rollout":
            take = self._sentence(prefix)
            return [replace(take, prefix=len(take.lm_input) - 1)] * count, None
        if kind == "no words":
            return [], []
        first, *rest = (self._sentence(prefix) for _ in range(count))
        return ([], [first, *rest]) if kind == "by sentence" else ([first], rest)
