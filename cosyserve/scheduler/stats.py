"""What an engine has done since it started, and how full it is, as plain numbers."""

import bisect
from dataclasses import dataclass, field

SECONDS = (0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)
ROWS = (1, 2, 4, 8, 16, 32, 64)


class Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, value: float) -> None:
        self.counts[bisect.bisect_left(self.bounds, value)] += 1
        self.total += value


@dataclass
class Counters:
    """They outlive a loop, so that a release or an update resets nothing."""

    first_audio: Histogram = field(default_factory=lambda: Histogram(SECONDS))
    lm_batch: Histogram = field(default_factory=lambda: Histogram(ROWS))
    wave_batch: Histogram = field(default_factory=lambda: Histogram(ROWS))
    audio_seconds: float = 0.0
    underruns: int = 0
    refused: int = 0
    lm_preemptions: int = 0
    flow_preemptions: int = 0
    tokens: int = 0
    ras_rejections: int = 0
    invalid_logits: int = 0
    invalid_audio: int = 0
    skips: int = 0
    repeats: int = 0
    run_ons: int = 0
    remakes: int = 0


@dataclass(frozen=True)
class Stats:
    counters: Counters
    up: bool = False  # it takes requests
    requests: int = 0  # under way, the queued ones included
    queued: int = 0
    caches: dict[str, tuple[int, int]] = field(default_factory=dict)  # held by requests, and in all
