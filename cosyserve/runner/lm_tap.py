"""Brings a few attention heads' queries and keys to the host, where word times are worked out from them.

No attention kernel knows of it. A step leaves each layer's `qkv` behind, and the heads are copied out after the step,
so it runs the same kernels and the same graph whether or not a row is watched.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyserve.models.config import Heads, LmConfig
from cosyserve.models.lm import LmAttention
from cosyserve.runner.lane import Pending
from cosyserve.runner.lm_attention import BLOCK_SIZE


@dataclass(frozen=True)
class Watch:
    """What is wanted of a row: these heads' queries at its last position, and their keys at some positions."""

    heads: Heads
    keys: Sequence[int] = ()


class Tap:
    """An attention that keeps each layer's input."""

    def __init__(self, attend: LmAttention) -> None:
        self._attend = attend
        self.qkv: list[Tensor] = []

    def __call__(self, layer: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        self.qkv.append(qkv)
        return self._attend(layer, qkv, cos, sin)


class PendingHeads:
    """One step's queries and keys. Make it before the step's tokens are sent off, and it is back when they are."""

    def __init__(self, config: LmConfig, cache: Tensor, qkv: Sequence[Tensor], turned: bool) -> None:
        """`turned` says that attention has applied the rotary angles to `qkv` in place."""
        self._config, self._cache, self._qkv, self._turned = config, cache, qkv, turned
        self._queries: dict[Heads, Pending] = {}  # of all the step's positions, so that more rows cost no more launches
        self._rows: dict[int, tuple[Pending, int, Pending | None]] = {}

    def fetch(self, row: int, watch: Watch, last: int, blocks: Sequence[int]) -> None:
        """`last` is the row's last position among those of the step."""
        size = self._config.head_size
        if watch.heads not in self._queries:
            queries = [self._qkv[layer].narrow(1, head * size, size) for layer, head in watch.heads]
            self._queries[watch.heads] = Pending(torch.stack(queries, 1).float())
        self._rows[row] = self._queries[watch.heads], last, self._keys(watch, blocks) if watch.keys else None

    def query(self, row: int, position: int) -> tuple[NDArray[np.float32], int]:
        """[heads, head_size], and the position by whose rotary angles it has yet to be turned."""
        queries, last, _ = self._rows[row]
        return queries.result()[last].copy(), 0 if self._turned else position

    def keys(self, row: int) -> NDArray[np.float32] | None:
        """[heads, positions, head_size], if they were asked for."""
        keys = self._rows[row][2]
        return keys.result().copy() if keys else None

    def _keys(self, watch: Watch, blocks: Sequence[int]) -> Pending:
        config, cache, positions = self._config, self._cache, np.array(watch.keys)
        layers, heads = np.array(watch.heads).T[:, :, None]
        places = np.array(blocks)[positions // BLOCK_SIZE] * BLOCK_SIZE + positions % BLOCK_SIZE
        key_heads = heads // (config.heads // config.kv_heads)
        rows = torch.from_numpy((layers * cache.shape[1] + places) * 2 * config.kv_heads + key_heads)
        rows = (rows.pin_memory() if cache.is_cuda else rows).to(cache.device, non_blocking=cache.is_cuda)
        return Pending(cache.view(-1, config.head_size)[rows].float())
