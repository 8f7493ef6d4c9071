"""RAS in NumPy, for CPUs: the twin of `ras.sample` that sorts only the top k, and redraws only when it must."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyserve.sampling.params import HISTORY, INVALID, REDRAWN, Column
from cosyserve.sampling.ras import MIN_TEMPERATURE, mix


def _gumbel(key: int, ids: NDArray[np.intp]) -> NDArray[np.float32]:
    uniform = ((mix(mix(ids) ^ key) >> 9).astype(np.float32) + 0.5) / (1 << 23)
    return -np.log(-np.log(uniform))


def _draw(logits: NDArray[np.float32], ring: list[int], integers: list[int], temperature: float, top_p: float) -> int:
    _, position, limit, top_k, window, repeats, key, second_key = integers
    allowed = logits[:limit]
    best = allowed.max()
    if not logits.max() < np.inf or best == -np.inf:
        return INVALID
    if temperature < MIN_TEMPERATURE:
        return int(allowed.argmax())
    scaled = (allowed - best) / temperature
    cut = max(0, len(scaled) - top_k)
    (ids,) = (scaled >= np.partition(scaled, cut)[cut]).nonzero()
    ids = ids[(-scaled[ids]).argsort(kind="stable")[:top_k]]
    weights = np.exp(scaled)
    mass = weights[ids] / weights.sum()
    ids = ids[mass.cumsum(dtype=np.float64).astype(np.float32) - mass < max(top_p, 1e-38)]
    token = int(ids[(scaled[ids] + _gumbel(key, ids)).argmax()])
    if sum(ring[(position - age) % HISTORY] == token for age in range(1, min(window, position) + 1)) < repeats:
        return token
    scaled[token] = -np.inf
    scores = scaled + _gumbel(second_key, np.arange(len(scaled)))
    return int(scores.argmax()) + REDRAWN if scores.max() > -np.inf else token


def sample(logits: Tensor, history: Tensor, integers: Tensor, floats: Tensor) -> Tensor:
    rings, tokens = history.numpy(), []
    with np.errstate(over="ignore", under="ignore"):  # a low temperature sends unlikely ids to -inf
        for row, draw, (temperature, top_p) in zip(
            logits.float().numpy(), integers.tolist(), floats.tolist(), strict=True
        ):
            ring = rings[draw[Column.SLOT]]
            tokens.append(_draw(row, ring.tolist(), draw, temperature, top_p))
            ring[draw[Column.POSITION] % HISTORY] = max(0, tokens[-1]) % REDRAWN
    return torch.from_numpy(np.array(tokens, np.int64))
