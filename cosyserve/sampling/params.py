"""A request's sampling parameters, and the row of numbers that a sampler takes for one draw."""

import hashlib
import math
import numbers
import struct
from dataclasses import dataclass
from enum import IntEnum

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError

MAX_WINDOW = 64
HISTORY = 2 * MAX_WINDOW  # a ring; the slack lets a step be run twice with one result
INVALID = -1  # in place of a token, where the logits can't be sampled
REDRAWN = 1 << 30  # added to a token that replaces a rejected draw


class Column(IntEnum):
    """The integers of a draw. Its two floats are temperature and top_p."""

    SLOT = 0  # the row of the history
    POSITION = 1  # tokens generated so far
    LIMIT = 2  # ids from here up are masked
    TOP_K = 3
    WINDOW = 4
    REPEATS = 5  # occurrences in the window at which the drawn id is rejected
    KEY = 6
    REPLACEMENT_KEY = 7


def _check(name: str, value: object, kind: type, low: float, high: float, above: bool = False) -> None:
    right_kind = isinstance(value, kind) and not isinstance(value, bool)
    if not (right_kind and low <= value <= high) or (above and value == low):  # type: ignore[operator]
        noun = "an integer" if kind is numbers.Integral else "a number"
        span = f"above {low} and at most {high}" if above else f"from {low} to {high}"
        raise InvalidRequestError(f"{name} must be {noun} {span}, not {shown(value)}.", name)


@dataclass(frozen=True)
class SamplingParams:
    seed: int
    temperature: float
    top_p: float
    top_k: int
    repetition_window: int
    repetition_threshold: float

    def __post_init__(self) -> None:
        _check("seed", self.seed, numbers.Integral, -(2**63), 2**64 - 1)
        _check("temperature", self.temperature, numbers.Real, 0, 10)
        _check("top_p", self.top_p, numbers.Real, 0, 1, above=True)
        _check("top_k", self.top_k, numbers.Integral, 1, 1_000_000)
        _check("repetition_window", self.repetition_window, numbers.Integral, 0, MAX_WINDOW)
        _check("repetition_threshold", self.repetition_threshold, numbers.Real, 0, 1, above=True)

    def draw(self, slot: int, segment: int, position: int, limit: int) -> tuple[list[int], list[float]]:
        """A draw's integers and floats. Its randomness depends on (seed, segment, position) alone."""
        keys = hashlib.blake2b(b"%d %d %d" % (self.seed, segment, position), digest_size=8).digest()
        repeats = math.ceil(self.repetition_window * self.repetition_threshold - 1e-9) or 1
        key, replacement_key = struct.unpack("<II", keys)
        integers = [slot, position, limit, self.top_k, self.repetition_window, repeats, key, replacement_key]
        return integers, [self.temperature, self.top_p]
