"""RAS in torch, which defines the result that the kernels must give.

A draw is the argmax of the logits plus Gumbel noise hashed from (key, id). Unlike a walk along the
cumulative distribution, that changes only where the two best scores all but tie, so the rounding
that differs between batch sizes leaves the tokens alone.
"""

from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyserve.sampling.params import HISTORY, INVALID, MAX_WINDOW, REDRAWN, Column

MIN_TEMPERATURE = 1e-6  # anything lower is argmax

Integers = TypeVar("Integers", Tensor, NDArray[Any])


def mix(x: Integers) -> Integers:
    """A 32-bit integer hash. Its multipliers are under 2³¹, so int64 never overflows."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD & 0xFFFFFFFF
    x = (x ^ (x >> 15)) * 0x735A2D97 & 0xFFFFFFFF
    return x ^ (x >> 15)


def _gumbel(keys: Tensor, ids: Tensor) -> Tensor:
    uniform = ((mix(mix(ids) ^ keys) >> 9).float() + 0.5) / (1 << 23)
    return -(-uniform.log()).log()


def sample(logits: Tensor, history: Tensor, integers: Tensor, floats: Tensor) -> Tensor:
    """One token a row of logits [R, V], with REDRAWN, or INVALID. Each is also written to history [slots, HISTORY].

    `integers` and `floats` hold each row's `SamplingParams.draw`. Nothing here waits for the device.
    """
    slot, position, limit, top_k, window, repeats = integers[:, : Column.KEY, None].unbind(1)
    temperature, top_p = floats[..., None].unbind(1)
    ids = torch.arange(logits.shape[1], device=logits.device)
    logits = logits.float()
    broken = ~(logits < torch.inf).all(1, keepdim=True)
    logits = logits.masked_fill(ids >= limit, -torch.inf)
    best = logits.amax(1, keepdim=True)
    invalid = broken | (best == -torch.inf)
    greedy = temperature < MIN_TEMPERATURE
    scaled = torch.where(invalid, 0, (logits - best) / temperature.masked_fill(greedy, 1))

    ranked, order = scaled.sort(dim=1, descending=True, stable=True)
    mass = ranked.softmax(1)
    kept = (ids == 0) | ((mass.cumsum(1) - mass < top_p) & (ids < top_k) & ~greedy)
    scores, second_scores = (scaled + _gumbel(integers[:, Column.KEY :, None].transpose(0, 1), ids)).unbind(0)
    token = order.gather(1, scores.gather(1, order).masked_fill(~kept, -torch.inf).argmax(1, keepdim=True))

    ages = torch.arange(1, MAX_WINDOW + 1, device=logits.device)
    seen = (history[slot, (position - ages) % HISTORY] == token) & (ages <= torch.minimum(window, position))
    score, replacement = second_scores.masked_fill(ids == token, -torch.inf).max(1, keepdim=True)
    rejected = (seen.sum(1, keepdim=True) >= repeats) & ~greedy & (score > -torch.inf)
    token = torch.where(rejected, replacement, token)

    history[slot, position % HISTORY] = token.masked_fill(invalid, 0)
    return (token + REDRAWN * rejected).masked_fill(invalid, INVALID)[:, 0]
