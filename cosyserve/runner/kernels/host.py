"""The LM's small operators in NumPy, for a float32 step of few rows on a CPU.

Between two matrix products the weights have emptied the caches, and a torch operator on one row costs several
times what NumPy's does. Nothing here calls NumPy's BLAS, whose threads would fight torch's.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.models.config import LmConfig
from cosyserve.models.lm import LmAttention
from cosyserve.models.ops import Ops
from cosyserve.runner.lm_attention import BLOCK_SIZE, LmBatch, PagedLmAttention

FEW_ROWS = 16  # past this, torch's threads win


class HostOps(Ops):
    def add_rms_norm(self, x: Tensor, delta: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        if x.shape[0] > FEW_ROWS:
            return super().add_rms_norm(x, delta, weight, eps)
        total = x.numpy() if delta is None else x.numpy() + delta.numpy()
        rms = np.sqrt(np.add.reduce(total * total, -1, keepdims=True) / total.shape[-1] + eps)
        return torch.from_numpy(total), torch.from_numpy(total / rms * weight.numpy())

    def swiglu(self, gate_up: Tensor) -> Tensor:
        if gate_up.shape[0] > FEW_ROWS:
            return super().swiglu(gate_up)
        both = gate_up.numpy()
        gate, up = both[..., : both.shape[-1] // 2], both[..., both.shape[-1] // 2 :]
        return torch.from_numpy(gate / (1 + np.exp(-gate)) * up)


class HostDecodeAttention:
    """One new position a row. Each row reads just its own length, in place where its blocks are in a line."""

    def __init__(self, config: LmConfig, cache: Tensor, batch: LmBatch) -> None:
        self._config, self._cache = config, cache.numpy()
        self._reads: list[slice | np.ndarray] = []
        self._writes = []
        for blocks, position in zip(batch.table.tolist(), batch.positions.tolist(), strict=False):
            held, first = blocks[: position // BLOCK_SIZE + 1], blocks[0] * BLOCK_SIZE
            if held == list(range(held[0], held[0] + len(held))):
                self._reads.append(slice(first, first + position + 1))
            else:
                self._reads.append(
                    (np.array(held)[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)).ravel()[: position + 1]
                )
            self._writes.append(held[-1] * BLOCK_SIZE + position % BLOCK_SIZE)
        self._rotary: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, layer: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        config, cache, rows = self._config, self._cache[layer], len(self._reads)
        if self._rotary is None:
            self._rotary = cos.numpy()[:, None, None], sin.numpy()[:, None, None] * np.array([[-1], [1]], np.float32)
        halves = qkv.numpy().reshape(rows, -1, 2, config.head_size // 2)
        turning = halves[:, : config.heads + config.kv_heads]
        turned = turning * self._rotary[0] + turning[:, :, ::-1] * self._rotary[1]
        outputs = []
        for heads, plain, write, read in zip(turned, halves, self._writes, self._reads, strict=True):
            cache[write, 0] = heads[config.heads :].reshape(config.kv_heads, -1)
            cache[write, 1] = plain[-config.kv_heads :].reshape(config.kv_heads, -1)
            keys, values = cache[read][None].transpose(2, 0, 3, 1, 4)
            q = heads[: config.heads].reshape(1, config.kv_heads, -1, config.head_size)
            out = functional.scaled_dot_product_attention(
                torch.from_numpy(q), torch.from_numpy(keys), torch.from_numpy(values)
            )
            outputs.append(out.numpy().reshape(-1))
        return torch.from_numpy(np.array(outputs))


def host_lm_attention(config: LmConfig, cache: Tensor, batch: LmBatch) -> LmAttention:
    decoding = batch.queries.shape == (len(batch.positions), 1)
    return (HostDecodeAttention if decoding else PagedLmAttention)(config, cache, batch)
